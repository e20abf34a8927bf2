/*
 * Creates an object on stores that differ in what they accept.
 *
 * The request carries If-None-Match and a CRC. A store that rejects it as unsupported is asked again without
 * the CRC, and then without the condition, in which case somebody must have looked that the key is free. When
 * the store says that the key exists, the object's token tells whether an earlier attempt of ours created it.
 */
#include "storage/s3/create.h"

#include <string.h>

#include "base/text.h"
#include "storage/cloud/creation.h"
#include "storage/cloud/spare_copy.h"
#include "storage/s3/checksum.h"

/* S3 allows 2 KB for the names and values of all metadata. */
#define LONGEST_SPARE_COPY 1900

typedef struct {
    cloud_creation base;
    label *crc; /* NULL at the end of a multipart upload */
    /* A refusal does not say which header caused it, so the store's lack is recorded only after a success. */
    bool dropped_crc, dropped_condition;
    bool dropped_spare_copy;
} creation;

/*
 * S3 does not encrypt metadata, and shows it to those whom KMS refuses the object. So where the user's own
 * key is meant to protect an object, a spare copy would give it away.
 */
static bool is_under_users_key(const s3_bucket *bucket, const object_rules *rules)
{
    VEC_EACH (header, &bucket->extra_headers)
        if (text_starts_with(*header, S3_SSE_HEADER))
            return true;
    return bucket->has_met_kms || bucket->cloud.key_headers.count > 0 ||
           (rules->sse && text_starts_with(rules->sse, "aws:kms"));
}

err *create_describe_object(cloud_call *call, label *token)
{
    AUTO_OBJECT_RULES object_rules rules = {0};
    TRY(cloud_rules_for(call->cloud, call->key, &rules));
    *token = creation_new_token();
    cloud_set_header(call, S3_WRITER_HEADER, token->text);
    cloud_set_header(call, S3_SSE_HEADER, rules.sse);
    cloud_set_header(call, S3_SSE_HEADER "-aws-kms-key-id", rules.kms_key);
    cloud_set_header(call, "x-amz-storage-class", rules.storage_class);
    if (rules.is_record && call->body_count > 0 && !is_under_users_key(bucket_of(call), &rules)) {
        AUTO_FREE char *copy = spare_copy_make(call->body, call->body_count, LONGEST_SPARE_COPY);
        cloud_set_header(call, S3_SPARE_COPY_HEADER, copy);
    }
    if (rules.locked_seconds <= 0)
        return NULL;
    instant now = cloud_now(call->cloud);
    cloud_set_header(call, S3_LOCK_MODE_HEADER, s3_lock_mode(rules.is_compliance));
    cloud_set_header(call, "x-amz-object-lock-retain-until-date",
                     s3_lock_date(now + (instant)(rules.locked_seconds * MICROS_PER_SECOND)).text);
    return NULL;
}

static err *drop_condition(creation *c)
{
    const s3_bucket *bucket = bucket_of(c->base.call);
    cloud_set_header(c->base.call, "if-none-match", NULL);
    /* The caller has looked already, unless it trusted the condition. */
    bool must_look = bucket->cloud.base.conditional_writes_trusted || bucket->trust_withdrawn;
    err *e = must_look ? creation_look(&c->base) : NULL;
    c->base.conditional = false;
    return e;
}

static void remember_what_helped(const creation *c)
{
    s3_bucket *bucket = bucket_of(c->base.call);
    if (c->dropped_condition && !c->crc) {
        bucket->piece_conditions_rejected = true;
    } else if (c->dropped_condition) {
        /* In this order, so that a thread which skipped its look still finds one of the two flags set. */
        if (bucket->cloud.base.conditional_writes_trusted)
            bucket->trust_withdrawn = true;
        bucket->cloud.base.conditional_writes_trusted = false;
        bucket->conditions_rejected = true;
    } else if (c->dropped_crc) {
        bucket->crc = CRC_UNSUPPORTED;
    }
}

static err *react(cloud_creation *base, err **refusal)
{
    creation *c = (creation *)base;
    cloud_call *call = base->call;
    if (!*refusal) {
        /* A web console or a login page says 200 to anything. */
        if (!call->result && !http_header(&call->reply, "etag"))
            return err_hint(
                err_new(ERR_INVALID, "the reply has no ETag, so nothing shows that the object was stored"),
                "check that the endpoint is the store's S3 port");
        base->done = true;
        remember_what_helped(c);
        return c->crc ? checksum_learn(call, c->crc) : NULL;
    }
    if (!c->crc && cloud_refused_with(call, 409, NULL) && !text_equal(call->code, "OperationAborted")) {
        /* Another request for the key overlapped this upload, which S3 will therefore never finish. */
        TRY(creation_look(base));
        return base->done
                   ? NULL
                   : err_hint(err_new(ERR_CHANGED, "another request for this object spoiled the upload"),
                              "run the command again");
    }
    if (text_equal(call->code, "MetadataTooLarge") && !c->dropped_spare_copy) {
        c->dropped_spare_copy = true;
        cloud_set_header(call, S3_SPARE_COPY_HEADER, NULL);
        err_free(*refusal);
        *refusal = NULL;
        return NULL;
    }
    if (cloud_refused_with(call, 412, NULL) || cloud_refused_with(call, 409, NULL)) {
        *refusal = err_as(ERR_TRANSIENT, *refusal);
        return base->conditional ? creation_look(base) : NULL;
    }
    if (call->refused && text_equal(call->code, "NoSuchUpload"))
        return creation_look(base);
    if (!call_may_be_unsupported(call))
        return NULL;
    bool has_crc = c->crc && *c->crc->text;
    if (!has_crc && !base->conditional)
        return NULL;
    err_free(*refusal);
    *refusal = NULL;
    *(has_crc ? &c->dropped_crc : &c->dropped_condition) = true;
    return has_crc ? checksum_drop_crc(call, c->crc) : drop_condition(c);
}

err *create_run(cloud_call *call, const label *token, label *crc, bool overwrite)
{
    creation c = {.base = {.call = call, .token = token, .conditional = !overwrite}, .crc = crc};
    cloud_set_header(call, "if-none-match", overwrite ? NULL : "*");
    const s3_bucket *bucket = bucket_of(call);
    if (!overwrite && (bucket->conditions_rejected || (!crc && bucket->piece_conditions_rejected)))
        TRY(drop_condition(&c));
    return creation_run(&c.base, react);
}

err *s3_write(store *s, const char *key, const struct iovec *buffers, size_t count, bool overwrite)
{
    s3_bucket *bucket = (s3_bucket *)s;
    AUTO_CLOUD_CALL cloud_call call = s3_call_new(bucket, "PUT", key);
    call.body = buffers;
    call.body_count = count;
    label token, crc;
    TRY(create_describe_object(&call, &token));
    TRY(checksum_set(&call, bucket->crc != CRC_UNSUPPORTED, &crc));
    return create_run(&call, &token, &crc, overwrite);
}

/* Unconditional: few stores take a condition on a copy, and a refusal would switch it off for all writes. */
err *s3_copy_with_query(store *s, const char *from, const char *query, const char *to)
{
    s3_bucket *bucket = (s3_bucket *)s;
    AUTO_CLOUD_CALL cloud_call call = s3_call_new(bucket, "PUT", to);
    AUTO_FREE char *path = str_format("/%s/%s%s", bucket->cloud.name, bucket->cloud.prefix, from);
    AUTO_BUF buf source = {0};
    url_encode(&source, path, true);
    if (query)
        buf_printf(&source, "?%s", query);
    call.result = "CopyObjectResult";
    label token;
    TRY(create_describe_object(&call, &token));
    cloud_set_header(&call, "x-amz-copy-source", source.data);
    cloud_set_header(&call, "x-amz-metadata-directive", "REPLACE");
    VEC_EACH (header, &bucket->cloud.key_headers)
        strings_add(&call.headers, str_format("x-amz-copy-source-%s", *header + strlen("x-amz-")));
    return cloud_run(&call);
}

err *s3_copy(store *s, const char *from, const char *to)
{
    return s3_copy_with_query(s, from, NULL, to);
}
