/* Opening the Google Cloud Storage store. It only checks settings, as a hook often opens a store it never
 * uses. */
#include <openssl/sha.h>
#include <string.h>

#include "base/text.h"
#include "storage/cloud/encoding.h"
#include "storage/cloud/read.h"
#include "storage/gcs/bucket.h"
#include "storage/gcs/login.h"

#define CUSTOMER_KEY_LENGTH 32

static err *choose_endpoint(gcs_bucket *bucket, const google_config *settings)
{
    const char *emulator = settings->emulator_host;
    if (emulator && !settings->endpoint) {
        AUTO_FREE char *address = str_format("%s%s", strstr(emulator, "://") ? "" : "http://", emulator);
        return err_wrap(url_parse_endpoint(address, &bucket->endpoint), "STORAGE_EMULATOR_HOST");
    }
    TRY(url_parse_endpoint(settings->endpoint ? settings->endpoint : "storage.googleapis.com",
                           &bucket->endpoint));
    if (!url_is_private(&bucket->endpoint))
        return err_hint(
            err_new(ERR_INVALID, "the credentials would go to %s in the clear", bucket->endpoint.host),
            "start the endpoint with https://, or name an emulator in STORAGE_EMULATOR_HOST");
    return NULL;
}

static err *choose_customer_key(gcs_bucket *bucket, const char *text)
{
    AUTO_BUF buf key = {0};
    if (!base64_decode(text, &key) || key.length != CUSTOMER_KEY_LENGTH)
        return err_new(ERR_INVALID, "GCS_ENCRYPTION_KEY is not 32 bytes in base64");
    if (!url_is_private(&bucket->endpoint))
        return err_new(ERR_INVALID, "GCS_ENCRYPTION_KEY would go to an http endpoint in the clear");
    unsigned char hash[SHA256_DIGEST_LENGTH];
    SHA256((const unsigned char *)key.data, key.length, hash);
    strings *headers = &bucket->cloud.key_headers;
    strings_add(headers, str_copy("x-goog-encryption-algorithm:AES256"));
    strings_add(headers, str_format("x-goog-encryption-key:%s", text));
    strings_add(headers, str_format("x-goog-encryption-key-sha256:%s", base64_label(hash, sizeof hash).text));
    return NULL;
}

static err *require_normal_prefix(const char *text)
{
    bool is_on = true;
    TRY(err_wrap(parse_switch(text, &is_on), "GCS_NORMALIZE_PREFIX"));
    if (is_on)
        return NULL;
    return err_hint(
        err_new(ERR_INVALID, "GCS_NORMALIZE_PREFIX is off, and wal-c cannot keep doubled slashes at the "
                             "start or the end of a path"),
        "remove the setting if the archive's path has none; otherwise copy the archive to a plain path");
}

static err *gcs_read(store *s, const char *key, uint64_t offset, uint64_t length, sink out,
                     uint64_t *object_size)
{
    AUTO_CLOUD_CALL cloud_call call = cloud_call_new((cloud_store *)s, "GET", key);
    call.query = "alt=media";
    return cloud_read(&call, offset, length, out, object_size);
}

static err *gcs_copy(store *s, const char *from, const char *to)
{
    return gcs_copy_version(s, from, NULL, to);
}

static void gcs_close(store *s)
{
    gcs_bucket *bucket = (gcs_bucket *)s;
    cloud_store_free(&bucket->cloud);
    url_free(&bucket->endpoint);
    free(bucket);
}

static const cloud_dialect dialect = {.scheme = "gs://",
                                      .attempt = gcs_attempt,
                                      .inspect = gcs_inspect,
                                      .proves_absence = gcs_proves_absence,
                                      .version_header = "x-goog-generation"};

static const store_ops operations = {
    .read = gcs_read,
    .exists = cloud_exists,
    .write = gcs_write,
    .copy = gcs_copy,
    .multipart_begin = gcs_multipart_begin,
    .multipart_send = gcs_multipart_send,
    .multipart_commit = gcs_multipart_commit,
    .multipart_abort = gcs_multipart_abort,
    .multipart_free = gcs_multipart_free,
    .abort_uploads = gcs_abort_uploads,
    .list = gcs_list,
    .versions = &gcs_version_ops,
    .remove = gcs_remove,
    .read_clock = cloud_read_clock,
    .close = gcs_close,
};

static err *configure(gcs_bucket *bucket, const store_config *config)
{
    const google_config *settings = &config->google;
    TRY(cloud_store_init(&bucket->cloud, &dialect, config, "write gs://bucket/path"));
    TRY(choose_endpoint(bucket, settings));
    TRY(settings->normalize_prefix ? require_normal_prefix(settings->normalize_prefix) : NULL);
    return settings->encryption_key ? choose_customer_key(bucket, settings->encryption_key) : NULL;
}

err *gcs_store_open(const store_config *config, store **out)
{
    gcs_bucket *bucket = NEW(gcs_bucket);
    cloud_store *cloud = &bucket->cloud;
    cloud->base.ops = &operations;
    cloud->base.abilities =
        (store_abilities){.shows_only_durable = true, .smallest_piece = 5 * MIB, .most_pieces = 10000};
    err *e = configure(bucket, config);
    if (e) {
        gcs_close(&cloud->base);
        return e;
    }
    http_config http = {config->google.ca_file, "--gcs-ca-file", "check the endpoint, and this host's DNS"};
    cloud->http = http_client_new(http);
    cloud->credentials = token_cache_new(config, http, gcs_log_in);
    AUTO_FREE char *server = url_text(&bucket->endpoint, NULL);
    cloud->base.identity = str_format("%s/%s/%s", server, cloud->name, cloud->prefix);
    *out = &cloud->base;
    return NULL;
}
