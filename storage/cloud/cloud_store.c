#include "storage/cloud/cloud_store.h"

#include <ctype.h>
#include <string.h>

#include "base/text.h"

err *cloud_store_init(cloud_store *cloud, const cloud_dialect *dialect, const store_config *config,
                      const char *location_hint)
{
    cloud->dialect = dialect;
    cloud->config = config;
    pthread_mutex_init(&cloud->dates.lock, NULL);

    const char *name = config->location + strlen(dialect->scheme);
    size_t name_length = strspn(name, TEXT_ALPHANUMERIC "-._");
    const char *path = name + name_length;
    if (!isalnum((unsigned char)*name) || (*path && *path != '/'))
        return err_hint(
            err_new(ERR_INVALID, "the archive does not start with %s and a bucket's name", dialect->scheme),
            "%s", location_hint);
    path += strspn(path, "/");
    int length = (int)strlen(path);
    while (length > 0 && path[length - 1] == '/')
        length--;
    cloud->name = str_copy_n(name, name_length);
    cloud->prefix = str_format("%.*s%s", length, path, length > 0 ? "/" : "");

    AUTO_FREE char *as_utf8 = text_as_utf8(path);
    bool printable = text_equal(as_utf8, path);
    for (const char *at = path; *at; at++)
        printable &= !iscntrl((unsigned char)*at);
    if (!printable)
        return err_new(ERR_INVALID, "the path in \"%s\" has control characters or is not UTF-8",
                       config->location);
    return NULL;
}

void cloud_store_free(cloud_store *cloud)
{
    credential_cache_free(cloud->credentials);
    http_client_free(cloud->http);
    pthread_mutex_destroy(&cloud->dates.lock);
    strings_free(&cloud->key_headers);
    free(cloud->prefix);
    free(cloud->name);
}

char *cloud_whole_key(const cloud_store *cloud, const char *key)
{
    return str_format("%s%s", cloud->prefix, key);
}

instant cloud_now(const cloud_store *cloud)
{
    return clock_now() + cloud->clock_offset;
}

err *cloud_rules_for(const cloud_store *cloud, const char *key, object_rules *out)
{
    const store *s = &cloud->base;
    return s->rules_source ? s->rules_source(s->rules_context, key, out)
                           : object_rules_parse(&cloud->config->s3, out);
}

err *cloud_exists(store *s, const char *key, bool *exists)
{
    cloud_store *cloud = (cloud_store *)s;
    cloud_object object;
    TRY(cloud->dialect->inspect(cloud, key, &object));
    *exists = object.exists;
    return NULL;
}

store_clock cloud_read_clock(store *s)
{
    return clock_bounds_read(&((cloud_store *)s)->dates);
}
