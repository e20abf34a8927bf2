/*
 * Downloads, which resume where they broke off, and looking at an object without reading it.
 *
 * The sink must get each byte once, all from one version of the object. So a download resumes with If-Match,
 * and each reply's range, size and ETag are checked before any of its body is used. Only a 404 with the code
 * NoSuchKey, before the first byte, is ERR_NOT_FOUND.
 */
#include <ctype.h>
#include <string.h>

#include "base/text.h"
#include "storage/s3/call.h"

typedef struct {
    uint64_t start, end; /* what a reply's body covers of the object */
    uint64_t size;       /* of the whole object */
} extent;

typedef struct {
    s3_call call;
    sink out;
    uint64_t *object_size;
    uint64_t position, end; /* what the sink has yet to get; `end` may lie beyond the object */
    bool started;           /* the sink has had bytes, so only the version in `etag` will do */
    char *etag;
    bool wants_range; /* even for a whole object */
    err *final;       /* a failure that no retry may hide */

    /* Of the current attempt. */
    bool accepted;
    extent remaining;
} download;

static bool take_number(const char **cursor, char terminator, uint64_t *out)
{
    char *end = NULL;
    *out = strtoull(*cursor, &end, 10);
    bool valid = isdigit((unsigned char)**cursor) && *end == terminator && *out <= INT64_MAX;
    *cursor = end + 1;
    return valid;
}

static bool extent_of(const http_reply *reply, extent *out)
{
    *out = (extent){0};
    if (reply->status == 200) {
        bool known = http_header_number(reply, "content-length", &out->size);
        out->end = out->size;
        return known;
    }
    const char *range = http_header(reply, "content-range");
    if (reply->status != 206 || !range || !text_starts_with(range, "bytes "))
        return false;
    range += strlen("bytes ");
    if (!take_number(&range, '-', &out->start) || !take_number(&range, '/', &out->end) ||
        !take_number(&range, '\0', &out->size))
        return false;
    out->end++;
    /* A body of another length than its range is not that range. */
    uint64_t length = 0;
    return out->start < out->end && out->end <= out->size &&
           (!http_header_number(reply, "content-length", &length) || length == out->end - out->start);
}

/* Ends the download with `e`, and returns an error that only stops the transfer. */
static err *fail_for_good(download *d, err *e)
{
    d->final = err_first(d->final, e);
    return err_new(ERR_CANCELLED, "abandoned");
}

static err *changed_while_read(void)
{
    return err_new(ERR_CHANGED, "it was replaced or removed while it was being read");
}

/* Checks, before any of its body is used, that a reply continues what the sink has. */
static err *accept_reply(download *d)
{
    const http_reply *reply = &d->call.reply;
    const char *etag = http_header(reply, "etag");
    if (!extent_of(reply, &d->remaining) || d->remaining.start > d->position) {
        /* A proxy that sends a body in chunks drops its length, but a range still states it. */
        d->wants_range = true;
        return err_new(ERR_TRANSIENT, "the reply (HTTP %d) does not state the range that was asked for",
                       reply->status);
    }
    if (d->started && (!text_equal(etag, d->etag) || d->remaining.size != *d->object_size))
        return fail_for_good(d, changed_while_read());
    str_replace(&d->etag, str_copy(etag));
    *d->object_size = d->remaining.size;
    d->accepted = true;
    return NULL;
}

static bool is_complete(const download *d)
{
    return d->accepted && d->position >= MIN(d->end, d->remaining.size);
}

/* A server may ignore the range and send more than was asked for, on either side. */
static err *receive(void *context, const void *data, size_t length)
{
    download *d = context;
    if (!d->accepted)
        TRY(accept_reply(d));
    uint64_t from = d->remaining.start;
    d->remaining.start += length;
    if (d->remaining.start > d->remaining.end)
        return fail_for_good(d, err_new(ERR_CORRUPT, "the reply is longer than the range that it states"));
    uint64_t until = MIN(d->remaining.start, d->end);
    if (until > d->position) {
        d->started = true;
        err *e = sink_write(d->out, (const char *)data + (d->position - from), until - d->position);
        if (e)
            return fail_for_good(d, e);
        d->position = until;
        call_note_progress(&d->call);
    }
    bool surplus = is_complete(d) && d->remaining.start < d->remaining.end;
    return surplus ? err_new(ERR_CANCELLED, "the rest is not needed") : NULL;
}

static void ask_for_the_rest(download *d)
{
    /* No range can be empty, so reading nothing asks for one byte. */
    label last =
        d->end > INT64_MAX ? (label){""} : label_of("%ju", (uintmax_t)(MAX(d->end, d->position + 1) - 1));
    bool whole = d->position == 0 && !*last.text && !d->wants_range;
    label range = label_of("bytes=%ju-%s", (uintmax_t)d->position, last.text);
    call_set_header(&d->call, "range", whole ? NULL : range.text);
    call_set_header(&d->call, "if-match", d->started ? d->etag : NULL);
    d->accepted = false;
}

/* The range starts beyond the object, whose size the refusal need not give. */
static err *confirm_end(download *d)
{
    s3_object object;
    err *e = s3_inspect(d->call.bucket, d->call.key, &object);
    if (e)
        return fail_for_good(d, e);
    if (!object.exists || object.size > d->position)
        return err_as(ERR_TRANSIENT, changed_while_read());
    *d->object_size = object.size;
    return NULL;
}

static err *attempt(download *d)
{
    s3_call *call = &d->call;
    ask_for_the_rest(d);
    err *e = call_attempt(call);
    if (!e && !d->accepted)
        e = accept_reply(d);
    if (d->final)
        return e;
    if (is_complete(d)) {
        err_free(e);
        return NULL;
    }

    bool absent = call_refused_with(call, 404, "NoSuchKey"), beyond = call_refused_with(call, 416, NULL);
    if (d->started && (absent || beyond || call_refused_with(call, 412, NULL)))
        return err_first(fail_for_good(d, changed_while_read()), e);
    if (absent && text_equal(http_header(&call->reply, "x-amz-delete-marker"), "true"))
        call->bucket->has_met_deleted = true;
    if (absent || beyond) {
        err_free(e);
        return absent ? err_new(ERR_NOT_FOUND, "no such object") : confirm_end(d);
    }
    if (!e)
        e = err_new(ERR_TRANSIENT, "the reply ended early");
    if (d->started && !d->etag)
        return fail_for_good(d, err_wrap(e, "cannot resume, since the store gave no ETag"));
    return e;
}

err *s3_read_with_query(store *s, const char *key, const char *query, uint64_t offset, uint64_t length,
                        sink out, uint64_t *object_size)
{
    offset = MIN(offset, INT64_MAX);
    download d = {.call = call_new((s3_bucket *)s, "GET", key),
                  .out = out,
                  .object_size = object_size,
                  .position = offset,
                  .end = offset + MIN(length, STORE_TO_END - offset)};
    d.call.query = query;
    d.call.stream = (sink){receive, &d};
    err *e = NULL;
    do
        e = attempt(&d);
    while (!d.final && call_retry_after(&d.call, &e));
    call_free(&d.call);
    free(d.etag);
    return err_first(d.final, e);
}

err *s3_read(store *s, const char *key, uint64_t offset, uint64_t length, sink out, uint64_t *object_size)
{
    return s3_read_with_query(s, key, NULL, offset, length, out, object_size);
}

/*
 * A refused HEAD has no body to say why, be it the clock, the region or an expired token. A GET does, and
 * has the cause corrected or explained. Some stores answer it with 416 for an empty object.
 */
static err *ask_why(s3_bucket *bucket, const char *key, bool *absent)
{
    AUTO_CALL s3_call call = call_new(bucket, "GET", key);
    trimmer nothing = {0};
    call.stream = trimmer_sink(&nothing);
    call_set_header(&call, "range", "bytes=0-0");
    err *e = call_run(&call);
    *absent = call_refused_with(&call, 404, "NoSuchKey");
    return err_ignore_if(*absent || call_refused_with(&call, 416, NULL), e);
}

err *s3_inspect(s3_bucket *bucket, const char *key, s3_object *out)
{
    *out = (s3_object){0};
    AUTO_CALL s3_call call = call_new(bucket, "HEAD", key);
    err *e = call_run(&call);
    for (int round = 0; round < 3 && call.refused && call.reply.status != 404 && !err_is(e, ERR_TRANSIENT);
         round++) {
        err_free(e);
        bool absent = false;
        TRY(ask_why(bucket, key, &absent));
        if (absent)
            return NULL;
        e = call_run(&call);
    }
    if (call_refused_with(&call, 404, NULL)) {
        err_free(e);
        return NULL;
    }
    TRY(e);
    const char *writer = http_header(&call.reply, S3_WRITER_HEADER);
    out->exists = true;
    out->writer = label_of("%s", writer ? writer : "");
    if (!http_header_number(&call.reply, "content-length", &out->size))
        out->size = STORE_TO_END;
    return NULL;
}

err *s3_exists(store *s, const char *key, bool *exists)
{
    s3_object object;
    TRY(s3_inspect((s3_bucket *)s, key, &object));
    *exists = object.exists;
    return NULL;
}
