/* Opening the S3 store. It only checks settings, because a hook often opens a store that it never uses. */
#include <arpa/inet.h>
#include <openssl/evp.h>
#include <string.h>

#include "base/text.h"
#include "storage/cloud/encoding.h"
#include "storage/s3/bucket.h"
#include "storage/s3/checksum.h"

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

static err *choose_addressing(s3_bucket *bucket, const s3_config *config)
{
    if (config->region && !aws_is_region(config->region))
        return err_new(ERR_INVALID, "\"%s\" is not a region such as us-east-1", config->region);
    if (config->endpoint)
        TRY(aws_parse_endpoint(config->endpoint, &bucket->endpoint));
    bucket->path_style = config->endpoint || !aws_bucket_fits_host(bucket->cloud.name);
    if (config->path_style)
        TRY(err_wrap(parse_switch(config->path_style, &bucket->path_style), "path style"));
    /* No name can be put in front of an address. */
    if (bucket->endpoint.host && is_ip_address(bucket->endpoint.host))
        bucket->path_style = true;
    return NULL;
}

static err *add_key_headers(strings *headers, const unsigned char *key)
{
    unsigned char md5[EVP_MAX_MD_SIZE];
    unsigned length = 0;
    if (!EVP_Digest(key, CUSTOMER_KEY_LENGTH, md5, &length, EVP_md5(), NULL))
        return err_new(ERR_SYSTEM, "OpenSSL cannot compute MD5, which a customer key needs");
    strings_add(headers, str_copy(CUSTOMER_HEADER "algorithm:AES256"));
    strings_add(headers, str_format(CUSTOMER_HEADER "key:%s", base64_label(key, CUSTOMER_KEY_LENGTH).text));
    strings_add(headers, str_format(CUSTOMER_HEADER "key-md5:%s", base64_label(md5, length).text));
    return NULL;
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
    if (bucket->endpoint.host && !bucket->endpoint.tls)
        return err_new(ERR_INVALID, "the customer key would go to an http endpoint in the clear");
    if (strlen(text) == 44 && strcspn(text, "=") == 43 && EVP_DecodeBlock(decoded, key, 44) > 0)
        key = decoded;
    else if (strlen(text) != CUSTOMER_KEY_LENGTH)
        return err_new(ERR_INVALID, "the customer key is neither 32 bytes nor 32 bytes in base64");
    return add_key_headers(&bucket->cloud.key_headers, key);
}

static err *configure(s3_bucket *bucket, const store_config *config)
{
    TRY(cloud_store_init(&bucket->cloud, &dialect, config,
                         "write s3://bucket/path; a server's address goes in AWS_ENDPOINT"));
    TRY(choose_addressing(bucket, &config->s3));
    TRY(choose_customer_key(bucket, &config->s3));
    AUTO_OBJECT_RULES object_rules only_checked = {0};
    return object_rules_parse(&config->s3, &only_checked);
}

static void s3_close(store *s)
{
    s3_bucket *bucket = (s3_bucket *)s;
    cloud_store_free(&bucket->cloud);
    pthread_mutex_destroy(&bucket->region_lock);
    url_free(&bucket->endpoint);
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
    bucket->cloud.http = aws_client_new(config->s3.ca_file);
    bucket->cloud.credentials = credential_cache_new(config);
    AUTO_FREE char *server = bucket->endpoint.host ? url_text(&bucket->endpoint, NULL) : str_copy("aws");
    bucket->cloud.base.identity = str_format("%s/%s/%s", server, bucket->cloud.name, bucket->cloud.prefix);
    *out = &bucket->cloud.base;
    return NULL;
}
