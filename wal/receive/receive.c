/*
 * The receiver's outer loop: connect, find where to resume, stream, and start again when the stream ends.
 *
 * sender.h checks the server, resume.h finds the position, stream.h cuts the WAL into tails and segments, and
 * shipper.h uploads them. An error that may be a mistake in the set-up is fatal at first. Once the same step
 * has worked, it counts as an outage and is retried.
 */
#include "wal/receive/receive.h"

#include "archive/outages.h"
#include "base/log.h"
#include "base/text.h"
#include "wal/receive/stream.h"
#include "wal/writer/holder.h"

/* Several segments at once. The open segment's uncompressed WAL comes on top. */
#define DEFAULT_MEMORY (18 * MIB)
#define FIRST_PAUSE 0.05
#define LONGEST_PAUSE 1.0
#define SECONDS_BETWEEN_WARNINGS 60

typedef struct {
    archive *archive;
    receive_request request;
    receive_counters *counters;
    wal_sender sender;
    resume_request resume;
    resume_point point;
    primary_fence fence;
    bool has_connected, has_streamed;
    bool made_slot; /* and has stored nothing through it */
    double pause;
    char *last_warning;
    double warned_at;
} receiver;

static void announce(const receiver *r, const resume_point *point)
{
    log_info("streaming timeline %u from %s into %s", point->timeline, format_lsn(point->stored).text,
             archive_location(r->archive));
    if (r->request.synchronous && !r->sender.is_primary)
        log_warning("the server is a standby, so no commit waits for this receiver");
}

/* PostgreSQL 13 cannot tell a standby from a primary that is read-only by default. */
static bool commits_may_wait(const receiver *r)
{
    return r->sender.is_primary || r->request.synchronous;
}

static err *stream_once(void *argument)
{
    receiver *r = argument;
    const resume_point *point = &r->point;
    stream_end end = {0};
    uint32_t size = r->sender.identity.segment_size;
    announce(r, point);
    err *e = stream_run(r->archive, &r->request, &r->sender, point, commits_may_wait(r) ? &r->fence : NULL,
                        r->counters, &end);
    if (end.received >= point->stored && end.received > point->from && !err_is(e, ERR_CONFLICT)) {
        r->has_streamed = true;
        r->made_slot = r->resume.accept_gap = false;
        r->pause = FIRST_PAUSE;
        str_replace(&r->last_warning, NULL);
    }
    bool removed = !e && err_is(end.lost, ERR_NOT_FOUND);
    r->resume.removed_below = removed ? segment_start(end.received, size) + size : 0;
    return err_first(e, err_ignore(ERR_NOT_FOUND, end.lost));
}

/* A dead host's stream looks open for a minute, so only a new connection proves that the primary is alive. */
static err *prove_primary_alive(void *argument)
{
    const receiver *r = argument;
    wal_sender again = {0};
    err *e = sender_connect(&r->request.connection, r->request.synchronous, &again);
    if (!e && (!again.is_primary || again.identity.timeline != r->sender.identity.timeline))
        e = err_new(ERR_TRANSIENT, "another server answers at its address");
    sender_close(&again);
    return e;
}

/*
 * The fence is checked after uploads. While it is closed, commits wait and there may be none, so check it
 * here.
 */
static err *reopen_fence(void *argument)
{
    receiver *r = argument;
    return r->fence.is_closed && !archive_is_down(r->archive) ? primary_fence_check(&r->fence, r->archive)
                                                              : NULL;
}

static err *stream_for_primary(receiver *r)
{
    holder h = {.archive = r->archive,
                .primary = {r->sender.identity.timeline, sender_place(&r->sender)},
                .prove_alive = prove_primary_alive,
                .tend = reopen_fence,
                .context = r};
    err *e = holder_during(&h, stream_once, r);
    server_place_free(&h.primary.server);
    return e;
}

/* Takes over `e`, and returns it unless the receiver can go on without that archive. */
static err *excuse(const receiver *r, archive *a, err *e)
{
    bool is_refusal = a == r->archive ? !fan_out_is_outage(a, e) : err_is(e, ERR_CONFLICT);
    if (!e || is_refusal || err_is(e, ERR_CANCELLED))
        return e;
    archive_note_outage(a);
    archive_note_difference(r->archive);
    log_and_free(LOG_WARNING, err_wrap(e, "going on without %s", archive_location(a)));
    return NULL;
}

/* Leaves in `serving` those that have admitted the server. The last is never excused. */
static err *admit_everywhere(receiver *r, archive_set *serving)
{
    archive_set admitting = {0};
    for (size_t i = 0; i < serving->count; i++) {
        archive *a = serving->items[i];
        err *e = sender_admit(&r->sender, a, r->request.slot);
        if (!e)
            admitting.items[admitting.count++] = a;
        TRY(admitting.count == 0 && i + 1 == serving->count ? e : excuse(r, a, e));
    }
    *serving = admitting;
    return NULL;
}

/*
 * Whatever one archive holds counts as stored, so the stream goes on from the first that has no gap at its
 * head. A gap in all that answer may be no loss while another is down, so then the receiver waits.
 */
static err *find_resume_point(receiver *r, const archive_set *serving, bool is_all, archive **chosen)
{
    resume_request strict = {r->resume.removed_below};
    for (size_t i = 0; i < serving->count && (serving->count > 1 || !is_all); i++) {
        *chosen = serving->items[i];
        err *e = resume_find(*chosen, &r->sender, &strict, &r->point);
        if (!err_is(e, ERR_CORRUPT))
            return e;
        if (i + 1 == serving->count && !is_all && !r->resume.accept_gap)
            return err_as(ERR_TRANSIENT, err_wrap(e, "waiting for the archives that are down"));
        archive_note_difference(r->archive);
        log_and_free(LOG_DEBUG, e);
    }
    *chosen = serving->items[0];
    return resume_find(*chosen, &r->sender, &r->resume, &r->point);
}

/* The first check covers what earlier receivers stored, and so must succeed in the archive that has that. */
static err *raise_fence(receiver *r, const archive_set *serving, archive *chosen)
{
    primary_fence_reset(&r->fence, r->sender.identity.timeline);
    for (size_t i = 0; i < serving->count; i++) {
        err *e = primary_fence_check(&r->fence, serving->items[i]);
        TRY(serving->items[i] == chosen ? e : excuse(r, serving->items[i], e));
    }
    return NULL;
}

/* Success means that another connection should follow at once. */
static err *run_connection(receiver *r)
{
    resume_point *point = &r->point;
    archive_set serving;
    archive *chosen = NULL;
    bool is_all = false;
    TRY(sender_connect(&r->request.connection, r->request.synchronous, &r->sender));
    r->has_connected = true;
    TRY(archives_in_service(r->archive, &serving, &is_all));
    size_t answering = serving.count;
    TRY(admit_everywhere(r, &serving));
    TRY(sender_hold_wal(&r->sender, r->request.slot));
    r->made_slot |= r->sender.made_slot;
    TRY(find_resume_point(r, &serving, is_all && serving.count == answering, &chosen));
    r->counters->gaps += point->after_gap;
    TRY(commits_may_wait(r) ? raise_fence(r, &serving, chosen) : NULL);
    TRY(sender_start(&r->sender, r->request.slot, point->timeline, point->from));
    return r->sender.is_primary ? stream_for_primary(r) : stream_once(r);
}

static bool is_worth_retrying(const receiver *r, const err *e)
{
    if (err_is(e, ERR_TRANSIENT))
        return r->has_connected;
    return r->has_streamed && r->counters->bytes > 0 && (err_is(e, ERR_SYSTEM) || err_is(e, ERR_DENIED));
}

static void warn(receiver *r, err *e)
{
    bool repeats = text_equal(r->last_warning, err_message(e)) &&
                   clock_elapsed() < r->warned_at + SECONDS_BETWEEN_WARNINGS;
    if (!repeats) {
        str_replace(&r->last_warning, str_copy(err_message(e)));
        r->warned_at = clock_elapsed();
    }
    log_and_free(repeats ? LOG_DEBUG : LOG_WARNING, err_wrap(e, "will try again"));
}

static err *keep_streaming(receiver *r)
{
    for (;;) {
        err *e = run_connection(r);
        if (e && !is_worth_retrying(r, e))
            return e;
        sender_close(&r->sender);
        if (!e)
            continue;
        r->counters->stream_failures++;
        r->resume.removed_below = 0;
        warn(r, e);
        TRY(cancel_sleep(r->pause));
        r->pause = MIN(2 * r->pause, LONGEST_PAUSE);
    }
}

/* A slot that nobody reads would fill the server's disk. */
static err *drop_unused_slot(receiver *r)
{
    replication *walsender = NULL;
    err *e = replication_open_beside(replication_session(r->sender.walsender), &walsender);
    sender_close(&r->sender);
    if (!e)
        e = replication_drop_slot(walsender, r->request.slot);
    replication_close(walsender);
    return err_wrap(e, "drop the slot \"%s\" again", r->request.slot);
}

err *wal_receive(archive *a, const receive_request *request, receive_counters *counters)
{
    receiver r = {.archive = a,
                  .request = *request,
                  .counters = counters,
                  .resume = {.accept_gap = request->accept_gap},
                  .pause = FIRST_PAUSE};
    r.request.memory = request->memory ? request->memory : DEFAULT_MEMORY;
    TRY(replication_check_slot_name(request->slot));
    err *e = keep_streaming(&r);
    e = err_ignore_if(cancel_signal(), e);
    if (e && r.made_slot && r.sender.walsender)
        log_and_free(LOG_WARNING, drop_unused_slot(&r));
    else if (r.has_streamed)
        log_info("stopping; the slot \"%s\" keeps WAL on the server until it is read again or dropped",
                 request->slot);
    sender_close(&r.sender);
    primary_fence_free(&r.fence);
    free(r.last_warning);
    return e;
}
