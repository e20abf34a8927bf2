/*
 * Creates an object on stores that differ in what they accept.
 *
 * The request carries If-None-Match and a CRC. A store that rejects it as unsupported is asked again without
 * the CRC, and then without the condition, in which case somebody must have looked that the key is free. When
 * the store says that the key exists, the object's token tells whether an earlier attempt of ours created it.
 */
#include "storage/s3/create.h"

#include <string.h>

#include "base/hash.h"
#include "base/text.h"
#include "storage/s3/checksum.h"

typedef struct {
    s3_call *call;
    const label *token;
    label *crc;
    bool conditional;
    /* A refusal does not say which header caused it, so the store's lack is recorded only after a success. */
    bool dropped_crc, dropped_condition;
    bool done; /* the object is there, and is ours */
} creation;

static err *rules_for(const s3_call *call, object_rules *out)
{
    const store *s = &call->bucket->base;
    return s->rules_source ? s->rules_source(s->rules_context, call->key, out)
                           : object_rules_parse(&call->bucket->config->s3, out);
}

err *create_describe_object(s3_call *call, label *token)
{
    AUTO_OBJECT_RULES object_rules rules = {0};
    TRY(rules_for(call, &rules));
    *token = label_of("%016jx%016jx", (uintmax_t)random64(), (uintmax_t)random64());
    call_set_header(call, S3_WRITER_HEADER, token->text);
    call_set_header(call, S3_SSE_HEADER, rules.sse);
    call_set_header(call, S3_SSE_HEADER "-aws-kms-key-id", rules.kms_key);
    call_set_header(call, "x-amz-storage-class", rules.storage_class);
    if (rules.locked_seconds <= 0)
        return NULL;
    instant now = clock_now() + call->bucket->clock_offset;
    call_set_header(call, S3_LOCK_MODE_HEADER, s3_lock_mode(rules.is_compliance));
    call_set_header(call, "x-amz-object-lock-retain-until-date",
                    s3_lock_date(now + (instant)(rules.locked_seconds * MICROS_PER_SECOND)).text);
    return NULL;
}

/* ERR_CONFLICT if another's object is there; sets `done` if ours is. */
static err *look(creation *c)
{
    s3_object object;
    TRY(s3_inspect(c->call->bucket, c->call->key, &object));
    c->done = object.exists && text_equal(object.writer.text, c->token->text);
    return object.exists && !c->done ? err_new(ERR_CONFLICT, "it exists already") : NULL;
}

static err *drop_condition(creation *c)
{
    const s3_bucket *bucket = c->call->bucket;
    c->conditional = false;
    call_set_header(c->call, "if-none-match", NULL);
    /* The caller has looked already, unless it trusted the condition. */
    return bucket->base.conditional_writes_trusted || bucket->trust_withdrawn ? look(c) : NULL;
}

static void remember_what_helped(const creation *c)
{
    s3_bucket *bucket = c->call->bucket;
    if (c->dropped_condition) {
        /* In this order, so that a thread which skipped its look still finds one of the two flags set. */
        if (bucket->base.conditional_writes_trusted)
            bucket->trust_withdrawn = true;
        bucket->base.conditional_writes_trusted = false;
        bucket->conditions_rejected = true;
    } else if (c->dropped_crc) {
        bucket->crc = CRC_UNSUPPORTED;
    }
}

/*
 * Acts on the outcome of an attempt. Returns an error only if it is final. It clears `*refusal` if the
 * request has been changed and should be sent again at once.
 */
static err *react(creation *c, err **refusal)
{
    s3_call *call = c->call;
    if (!*refusal) {
        /* A web console or a login page says 200 to anything. */
        if (!call->result && !http_header(&call->reply, "etag"))
            return err_hint(
                err_new(ERR_INVALID, "the reply has no ETag, so nothing shows that the object was stored"),
                "check that the endpoint is the store's S3 port");
        c->done = true;
        remember_what_helped(c);
        return c->crc ? checksum_learn(call, c->crc) : NULL;
    }
    /* Even a first attempt may meet its own write, since libcurl resends when a reused connection dies. */
    if (call_refused_with(call, 412, NULL) || call_refused_with(call, 409, NULL)) {
        *refusal = err_as(ERR_TRANSIENT, *refusal);
        return c->conditional ? look(c) : NULL;
    }
    if (call->refused && text_equal(call->code, "NoSuchUpload"))
        return look(c);
    if (!call_may_be_unsupported(call))
        return NULL;
    bool has_crc = c->crc && *c->crc->text;
    if (!has_crc && !c->conditional)
        return NULL;
    err_free(*refusal);
    *refusal = NULL;
    *(has_crc ? &c->dropped_crc : &c->dropped_condition) = true;
    return has_crc ? checksum_drop_crc(call, c->crc) : drop_condition(c);
}

err *create_run(s3_call *call, const label *token, label *crc, bool overwrite)
{
    creation c = {.call = call, .token = token, .crc = crc, .conditional = !overwrite};
    call_set_header(call, "if-none-match", overwrite ? NULL : "*");
    if (!overwrite && call->bucket->conditions_rejected)
        TRY(drop_condition(&c));
    while (!c.done) {
        err *refusal = call_attempt(call);
        err *final = react(&c, &refusal);
        if (final || c.done) {
            err_free(refusal);
            return final;
        }
        if (refusal && !call_retry_after(call, &refusal))
            return refusal;
    }
    return NULL;
}

err *s3_write(store *s, const char *key, const struct iovec *buffers, size_t count, bool overwrite)
{
    s3_bucket *bucket = (s3_bucket *)s;
    AUTO_CALL s3_call call = call_new(bucket, "PUT", key);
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
    AUTO_CALL s3_call call = call_new(bucket, "PUT", to);
    AUTO_FREE char *path = str_format("/%s/%s%s", bucket->name, bucket->prefix, from);
    AUTO_BUF buf source = {0};
    url_encode(&source, path, true);
    if (query)
        buf_printf(&source, "?%s", query);
    call.result = "CopyObjectResult";
    label token;
    TRY(create_describe_object(&call, &token));
    call_set_header(&call, "x-amz-copy-source", source.data);
    call_set_header(&call, "x-amz-metadata-directive", "REPLACE");
    VEC_EACH (header, &bucket->key_headers)
        strings_add(&call.headers, str_format("x-amz-copy-source-%s", *header + strlen("x-amz-")));
    return call_run(&call);
}

err *s3_copy(store *s, const char *from, const char *to)
{
    return s3_copy_with_query(s, from, NULL, to);
}
