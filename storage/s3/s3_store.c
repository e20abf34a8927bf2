/* Opening the S3 store. It only checks settings, because a hook often opens a store that it never uses. */
#include <arpa/inet.h>
#include <ctype.h>
#include <openssl/evp.h>
#include <string.h>

#include "base/text.h"
#include "storage/s3/bucket.h"

#define CAPITALS_AND_DIGITS "ABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789"
#define CUSTOMER_KEY_LENGTH 32
#define CUSTOMER_HEADER "x-amz-server-side-encryption-customer-"
#define LONGEST_LOCK_SECONDS (100 * 366 * 86400.0)

static err *parse_location(s3_bucket *bucket, const char *location)
{
    const char *name = location + strlen("s3://");
    size_t name_length = strspn(name, CAPITALS_AND_DIGITS "abcdefghijklmnopqrstuvwxyz-._");
    const char *path = name + name_length;
    if (!isalnum((unsigned char)*name) || (*path && *path != '/'))
        return err_hint(err_new(ERR_INVALID, "the archive does not start with s3:// and a bucket's name"),
                        "write s3://bucket/path; a server's address goes in AWS_ENDPOINT");
    path += strspn(path, "/");
    int length = (int)strlen(path);
    while (length > 0 && path[length - 1] == '/')
        length--;
    bucket->name = str_copy_n(name, name_length);
    bucket->prefix = str_format("%.*s%s", length, path, length > 0 ? "/" : "");

    AUTO_FREE char *as_utf8 = text_as_utf8(path);
    bool printable = text_equal(as_utf8, path);
    for (const char *at = path; *at; at++)
        printable &= !iscntrl((unsigned char)*at);
    if (!printable)
        return err_new(ERR_INVALID, "the path in \"%s\" has control characters or is not UTF-8", location);
    return NULL;
}

static bool is_ip_address(const char *host)
{
    AUTO_FREE char *without_port = str_copy_n(host, strcspn(host, ":"));
    struct in_addr address;
    return *host == '[' || inet_pton(AF_INET, without_port, &address) == 1;
}

static err *choose_addressing(s3_bucket *bucket, const s3_config *config)
{
    if (config->region && !url_is_region(config->region))
        return err_new(ERR_INVALID, "\"%s\" is not a region such as us-east-1", config->region);
    if (config->endpoint)
        TRY(url_parse_endpoint(config->endpoint, &bucket->endpoint));
    bucket->path_style = config->endpoint || !url_is_host_label(bucket->name);
    if (config->path_style)
        TRY(err_wrap(parse_switch(config->path_style, &bucket->path_style), "path style"));
    /* No name can be put in front of an address. */
    if (bucket->endpoint.host && is_ip_address(bucket->endpoint.host))
        bucket->path_style = true;
    return NULL;
}

static err *choose_object_headers(strings *headers, const s3_config *config)
{
    static const char *const methods[] = {"AES256", "aws:kms", "aws:kms:dsse", NULL};
    const char *sse = config->sse, *kms_key = config->sse_kms_key, *class = config->storage_class;
    if (sse && !text_among(sse, methods))
        return err_new(ERR_INVALID,
                       "server-side encryption \"%s\" is none of AES256, aws:kms and aws:kms:dsse", sse);
    if (kms_key && !(sse && text_starts_with(sse, "aws:kms")))
        return err_hint(err_new(ERR_INVALID, "a KMS key is set, but server-side encryption with KMS is not"),
                        "set WALG_S3_SSE=aws:kms, or remove the key");
    if (kms_key && !http_is_word(kms_key))
        return err_new(ERR_INVALID, "the KMS key is not an ID, an alias or an ARN");
    /* Vendors have classes of their own, so the store judges the name. */
    if (class && (!*class || class[strspn(class, CAPITALS_AND_DIGITS "_-")]))
        return err_new(ERR_INVALID, "\"%s\" is not a storage class such as STANDARD_IA", class);
    if (sse && !config->sse_customer_key)
        strings_add(headers, str_format("x-amz-server-side-encryption:%s", sse));
    if (kms_key)
        strings_add(headers, str_format("x-amz-server-side-encryption-aws-kms-key-id:%s", kms_key));
    if (class)
        strings_add(headers, str_format("x-amz-storage-class:%s", class));
    return NULL;
}

static err *add_key_headers(strings *headers, const unsigned char *key)
{
    unsigned char md5[EVP_MAX_MD_SIZE], encoded[2 * EVP_MAX_MD_SIZE];
    unsigned length = 0;
    if (!EVP_Digest(key, CUSTOMER_KEY_LENGTH, md5, &length, EVP_md5(), NULL))
        return err_new(ERR_SYSTEM, "OpenSSL cannot compute MD5, which a customer key needs");
    strings_add(headers, str_copy(CUSTOMER_HEADER "algorithm:AES256"));
    EVP_EncodeBlock(encoded, key, CUSTOMER_KEY_LENGTH);
    strings_add(headers, str_format(CUSTOMER_HEADER "key:%s", encoded));
    EVP_EncodeBlock(encoded, md5, (int)length);
    strings_add(headers, str_format(CUSTOMER_HEADER "key-md5:%s", encoded));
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
    return add_key_headers(&bucket->key_headers, key);
}

static err *choose_lock(s3_bucket *bucket, const s3_config *config)
{
    if (!config->retention_period || text_equal(config->retention_period, "-1"))
        return NULL;
    TRY(err_wrap(parse_duration(config->retention_period, &bucket->locked_seconds), "retention period"));
    if (bucket->locked_seconds > LONGEST_LOCK_SECONDS)
        return err_new(ERR_INVALID, "the retention period %s is over 100 years", config->retention_period);
    if (bucket->locked_seconds > 0)
        strings_add(&bucket->object_headers,
                    str_format("x-amz-object-lock-mode:%s", text_equal(config->retention_mode, "compliance")
                                                                ? "COMPLIANCE"
                                                                : "GOVERNANCE"));
    return NULL;
}

static err *configure(s3_bucket *bucket, const store_config *config)
{
    TRY(parse_location(bucket, config->location));
    TRY(choose_addressing(bucket, &config->s3));
    TRY(choose_customer_key(bucket, &config->s3));
    TRY(choose_lock(bucket, &config->s3));
    return choose_object_headers(&bucket->object_headers, &config->s3);
}

static void s3_close(store *s)
{
    s3_bucket *bucket = (s3_bucket *)s;
    credential_cache_free(bucket->credentials);
    http_client_free(bucket->http);
    pthread_mutex_destroy(&bucket->region_lock);
    strings_free(&bucket->object_headers);
    strings_free(&bucket->key_headers);
    url_free(&bucket->endpoint);
    free(bucket->prefix);
    free(bucket->name);
    free(bucket);
}

static store_clock s3_read_clock(store *s)
{
    return clock_bounds_read(&((s3_bucket *)s)->dates);
}

static const store_ops operations = {
    .read = s3_read,
    .exists = s3_exists,
    .write = s3_write,
    .copy = s3_copy,
    .multipart_begin = s3_multipart_begin,
    .multipart_send = s3_multipart_send,
    .multipart_commit = s3_multipart_commit,
    .multipart_abort = s3_multipart_abort,
    .multipart_free = s3_multipart_free,
    .abort_uploads = s3_abort_uploads,
    .list = s3_list,
    .list_deleted = s3_list_deleted,
    .has_met_deleted = s3_has_met_deleted,
    .remove = s3_remove,
    .read_clock = s3_read_clock,
    .close = s3_close,
};

err *s3_store_open(const store_config *config, store **out)
{
    s3_bucket *bucket = NEW(s3_bucket);
    *bucket = (s3_bucket){.base.ops = &operations,
                          .config = config,
                          .region_lock = PTHREAD_MUTEX_INITIALIZER,
                          .dates.lock = PTHREAD_MUTEX_INITIALIZER};
    err *e = configure(bucket, config);
    if (e) {
        s3_close(&bucket->base);
        return e;
    }
    bucket->http = http_client_new(config->s3.ca_file);
    bucket->credentials = credential_cache_new(config);
    AUTO_FREE char *server = bucket->endpoint.host ? url_text(&bucket->endpoint, NULL) : str_copy("aws");
    bucket->base.identity = str_format("%s/%s/%s", server, bucket->name, bucket->prefix);
    *out = &bucket->base;
    return NULL;
}
