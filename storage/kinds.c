/* The kinds of store, and which of them an address names. */
#include <string.h>

#include "base/text.h"
#include "storage/store_impl.h"

typedef struct {
    const char *scheme;
    const char *example;
    err *(*open)(const store_config *config, store **out);
} store_kind;

static const store_kind kinds[] = {
    {"s3", "s3://bucket/path", s3_store_open},
    {"gs", "gs://bucket/path", gcs_store_open},
    {"azure", "azure://container/path", azure_store_open},
    {"ssh", "ssh://host/path", sftp_store_open},
};

/* By what precedes the colon, in any case. */
static const store_kind *kind_of(const char *location)
{
    size_t length = strcspn(location, ":");
    for (size_t i = 0; i < COUNT_OF(kinds) && location[length]; i++)
        if (strlen(kinds[i].scheme) == length && strncasecmp(location, kinds[i].scheme, length) == 0)
            return &kinds[i];
    return NULL;
}

static err *refuse_kind(const char *text)
{
    AUTO_BUF buf examples = {0};
    for (size_t i = 0; i < COUNT_OF(kinds); i++)
        buf_printf(&examples, "%s%s", i ? ", " : "", kinds[i].example);
    return err_hint(err_new(ERR_INVALID, "\"%.*s\" is not a kind of archive that wal-c knows",
                            (int)strcspn(text, ":") + 1, text),
                    "write %s or a directory; the address of an S3 server goes in --s3-endpoint",
                    examples.data);
}

err *store_normalise_url(const char *text, char **out)
{
    const store_kind *kind = kind_of(text);
    *out = NULL;
    if (!kind)
        return strstr(text, "://") ? refuse_kind(text) : NULL;
    const char *rest = text + strlen(kind->scheme);
    if (!text_starts_with(rest, "://"))
        return err_hint(err_new(ERR_INVALID, "\"%s\" lacks the two slashes after its colon", text),
                        "write %s", kind->example);
    rest += strlen("://");
    size_t length = strlen(rest);
    while (length > 0 && rest[length - 1] == '/')
        length--;
    *out = str_format("%s://%.*s", kind->scheme, (int)length, rest);
    return NULL;
}

const char *store_config_directory(const store_config *config)
{
    return *config->location == '/' ? config->location : NULL;
}

bool store_config_uses_aws(const store_config *config)
{
    return config->location && text_starts_with(config->location, "s3://");
}

bool store_configs_share_service(const store_config *a, const store_config *b)
{
    return kind_of(a->location) == kind_of(b->location) && text_equal(a->azure.account, b->azure.account) &&
           (!store_config_uses_aws(a) || s3_configs_share_service(&a->s3, &b->s3));
}

err *store_open(const store_config *config, store **out)
{
    const char *location = config->location;
    const store_kind *kind = kind_of(location);
    if (store_config_directory(config))
        TRY(file_store_open(config, out));
    else if (kind && text_starts_with(location + strlen(kind->scheme), "://"))
        TRY(kind->open(config, out));
    else
        return err_new(ERR_INVALID, "\"%s\" is neither a store's URL nor an absolute directory", location);
    size_t length = strlen(location);
    while (length > 1 && location[length - 1] == '/')
        length--;
    (*out)->location = str_copy_n(location, length);
    (*out)->own_rate = THROTTLE(config->rate_limit);
    (*out)->rate = &(*out)->own_rate;
    return config->as_of ? store_turn_back(out, config->as_of) : NULL;
}
