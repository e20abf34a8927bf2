/*
 * Turns one stream of WAL into uploads.
 *
 * Each byte goes into the open segment, which is uploaded when it is full. Until then, new WAL is also cut
 * into tails: at an interval, or at once if commits wait for it. The rules:
 *
 * - The server is told only of WAL that the archive holds without a hole.
 * - Nothing is acknowledged until the WAL that the archive already has, the overlap, has proved equal.
 * - When the uploads fall behind we stop reading, which holds the server back and bounds our memory.
 */
#include "wal/receive/stream.h"

#include <math.h>
#include <string.h>

#include "archive/wal_marks.h"
#include "base/log.h"
#include "postgres/wal_digest.h"
#include "wal/objects/stamp.h"
#include "wal/receive/shipper.h"
#include "wal/timeline/timelines.h"

#define REPORT_SECONDS 1.0
#define MARKING_SECONDS 2
/* A server that is shutting down asks again as soon as it has an answer. */
#define FASTEST_REPLY_SECONDS 0.02
#define MAX_TAILS_AT_ONCE 16
/* Commits wait for at most this share of a request's time, to go in one tail with others. */
#define GROUPING_SHARE (1.0 / 3)
/* A synchronous tail of this size does not wait for the rest of a burst. */
#define AMPLE_TAIL MIB
/* How far the server must be ahead for tails to be left out, and for compression to be lighter. */
#define CATCH_UP_DISTANCE (4 * MIB)
#define HASTE_DISTANCE (32 * MIB)
/* Every so many tails, one repeats those before it if they are small, so that readers can skip them. */
#define TAILS_PER_SUMMARY 64
#define LARGEST_SUMMARY MIB

typedef struct {
    archive *archive;
    const receive_request *request;
    const wal_sender *sender;
    const resume_point *point;
    receive_counters *counters;
    primary_fence *fence;
    uint32_t size;
    shipper *shipper;
    shipper_state uploads;

    wal_digest *overlap; /* of the WAL that the archive has already; NULL once it has proven equal */
    hasher *last_tail;   /* of the overlap from `hashed_from` on */
    lsn received, server_end;

    /* The open segment. */
    open_segment *open_segment;
    bool has_tails;
    instant complete_until; /* no commit up to this time lies beyond it */
    uint8_t *recent;        /* its WAL from `recent_from` up to `received` */
    lsn recent_from;
    lsn cut;           /* uploads have begun for all before this */
    instant arrived;   /* when the byte at `cut` did */
    double arrived_at; /* the same on the clock of `clock_elapsed`, for deadlines */
    unsigned tails_since_summary;
    double cut_at;

    lsn reported;
    double reported_at;
    bool reply_wanted;
} stream;

static void forget_recent(stream *s)
{
    s->recent_from = s->cut;
    s->tails_since_summary = 0;
}

static err *cut_tail(stream *s)
{
    if (s->received <= s->cut)
        return NULL;
    bool large = s->received - s->recent_from > LARGEST_SUMMARY;
    bool summarises = !large && ++s->tails_since_summary == TAILS_PER_SUMMARY;
    lsn begin = summarises ? s->recent_from : s->cut;
    TRY(shipper_add_tail(s->shipper, begin, s->received, s->recent + (begin - s->recent_from), s->arrived));
    s->cut = s->received;
    s->cut_at = clock_elapsed();
    s->has_tails = true;
    if (large || summarises)
        forget_recent(s);
    return NULL;
}

/* When the segment is about to be whole, a large tail would double the work and bring no commit forward. */
static bool is_catching_up(const stream *s)
{
    return s->server_end >= s->cut + CATCH_UP_DISTANCE && s->server_end >= round_up(s->received, s->size);
}

/* When the next tail is due, on the clock of `clock_elapsed`. */
static double tail_due(const stream *s)
{
    if (s->received <= s->cut || s->uploads.tails >= MAX_TAILS_AT_ONCE)
        return INFINITY;
    if (!s->request->synchronous)
        return s->cut_at + s->request->interval;
    if (is_catching_up(s))
        return INFINITY;
    double spacing = GROUPING_SHARE * s->uploads.latency;
    bool more_is_coming = s->received < s->server_end && s->received - s->cut < AMPLE_TAIL;
    if (more_is_coming)
        return s->arrived_at + spacing;
    return s->uploads.tails > 0 ? s->cut_at + spacing : 0;
}

static err *finish_segment(stream *s)
{
    /* A small tail is stored sooner than the segment. */
    if (s->request->synchronous && !is_catching_up(s))
        TRY(cut_tail(s));
    TRY(shipper_add_segment(s->shipper, s->open_segment, s->received - s->size, s->complete_until,
                            s->has_tails, s->arrived));
    s->open_segment = NULL;
    s->has_tails = false;
    s->complete_until = 0;
    s->cut = s->received;
    if (!s->request->synchronous)
        s->cut_at = clock_elapsed();
    forget_recent(s);
    return NULL;
}

static err *take_overlap(stream *s, const uint8_t *data, size_t length)
{
    label name = segment_name(s->point->timeline, s->received, s->size);
    TRY(err_wrap(sink_write(wal_digest_sink(s->overlap), data, length), "WAL segment %s", name.text));
    size_t before = CLAMP(s->point->hashed_from, s->received, s->received + length) - s->received;
    if (s->last_tail)
        hasher_add(s->last_tail, data + before, length - before);
    if (s->received + length < s->point->stored)
        return NULL;
    digest whole = wal_digest_finish(s->overlap);
    bool equal = digest_equal(s->last_tail ? hasher_finish(s->last_tail) : whole, s->point->expected);
    s->overlap = NULL;
    s->last_tail = NULL;
    return equal ? NULL : open_segment_disagreement(s->archive, name.text);
}

static err *take_fresh(stream *s, const uint8_t *data, size_t length)
{
    if (s->received + length - s->recent_from > TAIL_MAX_LENGTH) {
        TRY(cut_tail(s));
        forget_recent(s);
    }
    if (s->received == s->cut) {
        s->arrived = clock_now();
        s->arrived_at = clock_elapsed();
    }
    memcpy(s->recent + (s->received - s->recent_from), data, length);
    return NULL;
}

/* Takes the event's WAL up to the end of the overlap or of the segment, whichever comes first. */
static err *take_wal(stream *s, const stream_event *event)
{
    lsn start = segment_start(s->received, s->size), end = start + s->size;
    lsn until = MIN(event->position + event->length, s->overlap ? s->point->stored : end);
    const uint8_t *data = event->data + (s->received - event->position);
    size_t length = MIN(until - s->received, TAIL_MAX_LENGTH);
    if (!s->open_segment && (end > s->point->stored || s->last_tail))
        s->open_segment = open_segment_new(s->archive, sender_cluster(s->sender), s->point->timeline, start,
                                           s->server_end > s->received + HASTE_DISTANCE);
    if (s->open_segment)
        TRY(sink_write(open_segment_sink(s->open_segment), data, length));
    TRY(s->overlap ? take_overlap(s, data, length) : take_fresh(s, data, length));
    s->received += length;
    /* Only a primary knows that there is no more WAL. */
    if (s->open_segment && s->sender->is_primary && s->point->until == LSN_NEVER && event->server_end <= end)
        s->complete_until = event->sent;
    return s->open_segment && s->received == end ? finish_segment(s) : NULL;
}

static err *take_event(stream *s, const stream_event *event)
{
    s->server_end = MAX(s->server_end, event->server_end);
    s->reply_wanted |= event->reply_wanted;
    while (event->kind == STREAM_WAL && s->received < MIN(event->position + event->length, s->point->until))
        TRY(take_wal(s, event));
    return NULL;
}

static void poll_uploads(stream *s)
{
    receive_counters *counters = s->counters;
    s->uploads = shipper_poll(s->shipper);
    instant uncut_since = s->received > s->cut ? s->arrived : 0;
    counters->server = s->server_end;
    counters->received = MAX(s->received, s->point->stored);
    counters->stored = s->uploads.stored;
    counters->unstored_since = s->uploads.unstored_since ? s->uploads.unstored_since : uncut_since;
}

/* The archive's WAL is not this server's until the overlap has proven it. */
static lsn acknowledged(const stream *s)
{
    return s->overlap ? 0 : s->uploads.stored;
}

static double report_due(const stream *s)
{
    if (acknowledged(s) != s->reported)
        return 0;
    return s->reported_at + (s->reply_wanted ? FASTEST_REPLY_SECONDS : REPORT_SECONDS);
}

/*
 * A commit can wait for any of the three positions, so none may run ahead of the store. Behind a closed fence
 * we report no flush position. The server then does not count us as a synchronous standby, and at shutdown
 * waits only for the written position.
 */
static err *report(stream *s)
{
    s->reported = acknowledged(s);
    s->reported_at = clock_elapsed();
    s->reply_wanted = false;
    lsn flushed = s->fence && s->fence->is_closed ? 0 : s->reported;
    return replication_report(s->sender->walsender, &(stream_positions){s->reported, flushed, flushed});
}

/* Keeping within the window lets readers tell the uploads of a node that died from a gap. */
static bool can_take_more(const stream *s)
{
    lsn oldest = MIN(s->uploads.oldest_segment, s->received);
    size_t held = s->uploads.bytes + (s->open_segment ? open_segment_size(s->open_segment) : 0);
    return s->received - oldest < (UPLOAD_AHEAD_WINDOW - 1) * (lsn)s->size &&
           (s->uploads.bytes == 0 || held < s->request->memory);
}

static err *await_event(stream *s, stream_event *event)
{
    replication *walsender = s->sender->walsender;
    *event = (stream_event){0};
    if (report_due(s) <= clock_elapsed())
        TRY(report(s));
    double seconds = MIN(MIN(tail_due(s), report_due(s)), s->uploads.poll_by) - clock_elapsed();
    return can_take_more(s) ? replication_receive(walsender, MAX(seconds, 0), event)
                            : replication_pause(walsender, MAX(seconds, 0));
}

static err *pump(stream *s, err **lost)
{
    stream_event event = {0};
    while (event.kind != STREAM_TIMELINE_END && s->received < s->point->until) {
        poll_uploads(s);
        if (tail_due(s) <= clock_elapsed()) {
            TRY(cut_tail(s));
            poll_uploads(s);
        }
        err *e = await_event(s, &event);
        if (err_is(e, ERR_CANCELLED))
            return e;
        if ((*lost = e))
            break;
        TRY(take_event(s, &event));
    }
    /* The server may be gone for good, and then this is the only copy. */
    TRY(cut_tail(s));
    TRY(shipper_drain(s->shipper));
    poll_uploads(s);
    return NULL;
}

/* Marks where the stream ended. No later stamp covers the last tail, so only this would show its loss. */
static err *mark_end(void *argument)
{
    const stream *s = argument;
    archive_set holders = s->uploads.holders.count > 0 ? s->uploads.holders : (archive_set){{s->archive}, 1};
    for (size_t i = 0; i < holders.count; i++)
        TRY(wal_mark_store(holders.items[i], MARK_WHOLE, s->point->timeline, s->uploads.stored, s->size));
    return NULL;
}

static void wake(void *walsender)
{
    replication_wake(walsender);
}

err *stream_run(archive *a, const receive_request *request, const wal_sender *sender,
                const resume_point *point, primary_fence *fence, receive_counters *counters, stream_end *out)
{
    uint32_t size = sender->identity.segment_size;
    stream s = {.archive = a,
                .request = request,
                .sender = sender,
                .point = point,
                .counters = counters,
                .fence = fence,
                .size = size,
                .overlap = point->from < point->stored ? wal_digest_new(point->from) : NULL,
                .last_tail = point->hashed_from ? hasher_new() : NULL,
                .received = point->from,
                .server_end = sender->identity.flushed,
                .has_tails = true, /* a killed receiver may have left some */
                .recent = mem_alloc(MIN(size, TAIL_MAX_LENGTH)),
                .recent_from = point->stored,
                .cut = point->stored,
                .cut_at = -INFINITY};
    s.shipper = shipper_new(&(shipper_config){a, point->timeline, size, point->stored, counters, wake,
                                              sender->walsender, fence, sender->identity.system_id});
    counters->timeline = point->timeline;
    counters->streaming = true;
    err *e = shipper_end(s.shipper, pump(&s, &out->lost));
    if (s.uploads.stored > point->stored && s.received < point->until)
        log_and_free(LOG_DEBUG, run_shielded(MARKING_SECONDS, mark_end, &s));
    counters->streaming = false;
    out->received = s.received;
    wal_digest_finish(s.overlap);
    if (s.last_tail)
        hasher_finish(s.last_tail);
    open_segment_free(s.open_segment);
    free(s.recent);
    return e;
}
