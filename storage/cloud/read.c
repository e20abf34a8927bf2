/*
 * The sink must get each byte once, all from one version of the object. So each reply's range, size and
 * version are checked before any of its body is used. Only a refusal that proves the key absent, before the
 * first byte, is ERR_NOT_FOUND.
 */
#include "storage/cloud/read.h"

#include <ctype.h>
#include <string.h>

#include "base/text.h"

typedef struct {
    uint64_t start, end; /* what a reply's body covers of the object */
    uint64_t size;       /* of the whole object */
} extent;

typedef struct {
    cloud_call *call;
    sink out;
    uint64_t *object_size;
    uint64_t position, end; /* what the sink has yet to get; `end` may lie beyond the object */
    bool started;           /* the sink has had bytes, so only the one in `version` will do */
    char *version;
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
    const http_reply *reply = &d->call->reply;
    const char *version = http_header(reply, d->call->cloud->dialect->version_header);
    if (!extent_of(reply, &d->remaining) || d->remaining.start > d->position) {
        /* A proxy that sends a body in chunks drops its length, but a range still states it. */
        d->wants_range = true;
        return err_new(ERR_TRANSIENT, "the reply (HTTP %d) does not state the range that was asked for",
                       reply->status);
    }
    if (d->started && (!text_equal(version, d->version) || d->remaining.size != *d->object_size))
        return fail_for_good(d, changed_while_read());
    str_replace(&d->version, str_copy(version));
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
        cloud_note_progress(d->call);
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
    cloud_set_header(d->call, "range", whole ? NULL : range.text);
    const char *matching = d->call->cloud->dialect->matching_header;
    if (matching)
        cloud_set_header(d->call, matching, d->started ? d->version : NULL);
    d->accepted = false;
}

/* The range starts beyond the object, whose size the refusal need not give. */
static err *confirm_end(download *d)
{
    cloud_store *cloud = d->call->cloud;
    cloud_object object;
    err *e = cloud->dialect->inspect(cloud, d->call->key, &object);
    if (e)
        return fail_for_good(d, e);
    if (!object.exists || object.size > d->position)
        return err_as(ERR_TRANSIENT, changed_while_read());
    *d->object_size = object.size;
    return NULL;
}

static err *attempt(download *d)
{
    cloud_call *call = d->call;
    ask_for_the_rest(d);
    err *e = cloud_attempt(call);
    if (!e && !d->accepted)
        e = accept_reply(d);
    if (d->final)
        return e;
    if (is_complete(d)) {
        err_free(e);
        return NULL;
    }

    bool absent = false, beyond = cloud_refused_with(call, 416, NULL);
    err *unproven =
        cloud_refused_with(call, 404, NULL) ? call->cloud->dialect->proves_absence(call, &absent) : NULL;
    if (unproven)
        return err_first(fail_for_good(d, unproven), e);
    if (d->started && (absent || beyond || cloud_refused_with(call, 412, NULL)))
        return err_first(fail_for_good(d, changed_while_read()), e);
    if (absent || beyond) {
        err_free(e);
        return absent ? err_new(ERR_NOT_FOUND, "no such object") : confirm_end(d);
    }
    if (!e)
        e = err_new(ERR_TRANSIENT, "the reply ended early");
    if (d->started && !d->version)
        return fail_for_good(d, err_wrap(e, "cannot resume, since the store gave no ETag or generation"));
    return e;
}

err *cloud_read(cloud_call *call, uint64_t offset, uint64_t length, sink out, uint64_t *object_size)
{
    offset = MIN(offset, INT64_MAX);
    download d = {.call = call,
                  .out = out,
                  .object_size = object_size,
                  .position = offset,
                  .end = offset + MIN(length, STORE_TO_END - offset)};
    call->stream = (sink){receive, &d};
    err *e = NULL;
    do
        e = attempt(&d);
    while (!d.final && cloud_retry_after(call, &e));
    call->stream = (sink){0};
    free(d.version);
    return err_first(d.final, e);
}
