/* Opening the S3 store. It makes no request, because a hook often opens a store that it never uses. */
#include <arpa/inet.h>
#include <openssl/evp.h>
#include <string.h>

#include "base/text.h"
#include "storage/cloud/encoding.h"
#include "storage/cloud/md5.h"
#include "storage/s3/bucket.h"
#include "storage/s3/extra_headers.h"

#define CUSTOMER_KEY_LENGTH 32
#define CUSTOMER_HEADER "x-amz-server-side-encryption-customer-"

static const cloud_dialect dialect = {.scheme = "s3://",
                                      .attempt = s3_attempt,
                                      .inspect = s3_inspect,
                                      .proves_absence = s3_proves_absence,
                                      .version_header = "etag",
                                      .matching_header = "if-match"};

static bool is_ip_address(const char *host)
{
    AUTO_FREE char *without_port = str_copy_n(host, strcspn(host, ":"));
    struct in_addr address;
    return *host == '[' || inet_pton(AF_INET, without_port, &address) == 1;
}

/* Amazon gives the names of buckets that are no ordinary ones an ending of their own. */
static err *refuse_special_bucket(const s3_bucket *bucket)
{
    const char *name = bucket->cloud.name;
    if (text_ends_with(name, "--x-s3") || text_ends_with(name, "--xa-s3"))
        return err_hint(
            err_new(ERR_INVALID,
                    "\"%s\" is a directory bucket, whose listings are in no order, so wal-c could not "
                    "tell where the WAL ends",
                    name),
            "use a general purpose bucket");
    if (!bucket->route.endpoint.host && (text_ends_with(name, ".mrap") || text_ends_with(name, "--op-s3")))
        return err_hint(
            err_new(ERR_INVALID,
                    "\"%s\" is an access point for several regions or for Outposts, which wal-c cannot "
                    "sign for",
                    name),
            "use a general purpose bucket");
    return NULL;
}

static err *choose_addressing(s3_bucket *bucket, const s3_config *config)
{
    aws_route *route = &bucket->route;
    bool prefers_path = route->addressing == ADDRESSING_AUTO ? route->endpoint.host != NULL
                                                             : route->addressing == ADDRESSING_PATH;
    bucket->path_style = prefers_path || !aws_bucket_fits_host(bucket->cloud.name);
    if (config->path_style)
        TRY(err_wrap(parse_switch(config->path_style, &bucket->path_style), "path style"));
    /* No name can be put in front of an address. */
    if (route->endpoint.host && is_ip_address(route->endpoint.host))
        bucket->path_style = true;
    /* The accelerated host takes no bucket in the path. */
    route->variant.accelerated &= !bucket->path_style;
    return NULL;
}

static void add_key_headers(strings *headers, const unsigned char *key)
{
    strings_add(headers, str_copy(CUSTOMER_HEADER "algorithm:AES256"));
    strings_add(headers, str_format(CUSTOMER_HEADER "key:%s", base64_label(key, CUSTOMER_KEY_LENGTH).text));
    strings_add(headers, str_format(CUSTOMER_HEADER "key-md5:%s",
                                    md5_label(&(struct iovec){(void *)key, CUSTOMER_KEY_LENGTH}, 1).text));
}

static err *choose_customer_key(s3_bucket *bucket, const s3_config *config)
{
    const char *text = config->sse_customer_key;
    const unsigned char *key = (const unsigned char *)text;
    unsigned char decoded[CUSTOMER_KEY_LENGTH + 1];
    if (!text)
        return NULL;
    if (!text_equal(config->sse, "AES256"))
        return err_hint(
            err_new(ERR_INVALID, "a customer key is set, but server-side encryption is not AES256"),
            "set WALG_S3_SSE=AES256, or remove WALG_S3_SSE_C");
    if (bucket->route.endpoint.host && !bucket->route.endpoint.tls)
        return err_new(ERR_INVALID, "the customer key would go to an http endpoint in the clear");
    if (strlen(text) == 44 && strcspn(text, "=") == 43 && EVP_DecodeBlock(decoded, key, 44) > 0)
        key = decoded;
    else if (strlen(text) != CUSTOMER_KEY_LENGTH)
        return err_new(ERR_INVALID, "the customer key is neither 32 bytes nor 32 bytes in base64");
    add_key_headers(&bucket->cloud.key_headers, key);
    return NULL;
}

static err *configure(s3_bucket *bucket, const store_config *config)
{
    TRY(cloud_store_init(&bucket->cloud, &dialect, config,
                         "write s3://bucket/path; a server's address goes in AWS_ENDPOINT"));
    TRY(aws_route_find(&config->s3, "s3", config->s3.aws.s3_endpoint, &bucket->route));
    TRY(refuse_special_bucket(bucket));
    TRY(choose_addressing(bucket, &config->s3));
    TRY(node_source_open(config, &bucket->route.endpoint, &bucket->nodes));
    if (config->s3.extra_headers)
        TRY(err_wrap(extra_headers_parse(config->s3.extra_headers, &bucket->extra_headers),
                     "S3_REQUEST_ADDITIONAL_HEADERS"));
    TRY(choose_customer_key(bucket, &config->s3));
    AUTO_OBJECT_RULES object_rules only_checked = {0};
    return object_rules_parse(&config->s3, &only_checked);
}

static void s3_close(store *s)
{
    s3_bucket *bucket = (s3_bucket *)s;
    cloud_store_free(&bucket->cloud);
    pthread_mutex_destroy(&bucket->region_lock);
    node_source_free(bucket->nodes);
    strings_free(&bucket->extra_headers);
    aws_route_free(&bucket->route);
    free(bucket);
}

static const store_ops operations = {
    .read = s3_read,
    .exists = cloud_exists,
    .write = s3_write,
    .copy = s3_copy,
    .multipart_begin = s3_multipart_begin,
    .multipart_send = s3_multipart_send,
    .multipart_commit = s3_multipart_commit,
    .multipart_abort = s3_multipart_abort,
    .multipart_free = s3_multipart_free,
    .probe_pieces = s3_probe_pieces,
    .abort_uploads = s3_abort_uploads,
    .list = s3_list,
    .versions = &s3_version_ops,
    .remove = s3_remove,
    .read_lock = s3_read_lock,
    .extend_lock = s3_extend_lock,
    .read_clock = cloud_read_clock,
    .close = s3_close,
};

err *s3_store_open(const store_config *config, store **out)
{
    s3_bucket *bucket = NEW(s3_bucket);
    *bucket = (s3_bucket){.cloud.base = {.ops = &operations,
                                         .abilities = {.has_locks = true,
                                                       .shows_only_durable = true,
                                                       .smallest_piece = 5 * MIB,
                                                       .most_pieces = 10000}},
                          .region_lock = PTHREAD_MUTEX_INITIALIZER};
    err *e = configure(bucket, config);
    if (e) {
        s3_close(&bucket->cloud.base);
        return e;
    }
    bucket->region = bucket->route.region;
    bucket->lists_by_marker = config->s3.lists_by_marker;
    bucket->cloud.http = aws_client_new(&config->s3, node_source_chooser(bucket->nodes));
    bucket->cloud.credentials =
        config->s3.sends_yandex_token ? credential_cache_of_host(config) : credential_cache_new(config);
    const url *endpoint = &bucket->route.endpoint;
    AUTO_FREE char *server = endpoint->host ? url_text(endpoint, NULL) : str_copy("aws");
    bucket->cloud.base.identity = str_format("%s/%s/%s", server, bucket->cloud.name, bucket->cloud.prefix);
    *out = &bucket->cloud.base;
    return NULL;
}

bool s3_configs_share_service(const s3_config *a, const s3_config *b)
{
    AUTO_ROUTE aws_route one = {0}, other = {0};
    return err_succeeded(aws_route_find(a, "s3", a->aws.s3_endpoint, &one)) &&
           err_succeeded(aws_route_find(b, "s3", b->aws.s3_endpoint, &other)) &&
           text_equal(one.endpoint.host, other.endpoint.host) &&
           text_equal(one.endpoint.path, other.endpoint.path) &&
           text_equal(one.region.text, other.region.text);
}
