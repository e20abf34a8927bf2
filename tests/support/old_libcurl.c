/* Under the name libcurl.so.4, it stands for a libcurl that is too old. */
int curl_global_init(long flags);
const void *curl_version_info(int age);

int curl_global_init(long flags)
{
    (void)flags;
    return 0;
}

const void *curl_version_info(int age)
{
    static const struct {
        int age;
        const char *version;
        unsigned number;
    } about = {4, "7.61.1", 0x073D01};
    (void)age;
    return &about;
}
