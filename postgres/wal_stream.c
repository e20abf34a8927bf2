/*
 * Streams WAL beside a backup or a clone, through a slot.
 *
 * Two things need care. The consumer may block for longer than wal_sender_timeout, so a timer reports to the
 * server meanwhile. And the slot must let go of old WAL without this stream ever acknowledging a commit as a
 * synchronous standby; see `release_wal`.
 */
#include "postgres/wal_stream.h"

#include <inttypes.h>
#include <string.h>

#include "base/hash.h"
#include "base/mem.h"
#include "base/timer.h"

#define REPORT_PERIOD 0.5
/* A release costs a few round trips, and the WAL that was on its way. */
#define RELEASE_PERIOD 5.0

struct wal_stream {
    replication *walsender;
    char *slot;
    bool slot_is_temporary;
    server_identity identity;
    wal_consumer consumer;
    task_group *group;
    pool *thread;
    latch done;
    _Atomic lsn end;
    _Atomic timeline_id end_timeline;
    atomic_bool closing;

    /* Guards the walsender and all below. The stream's thread lets go of it while it is with the consumer. */
    pthread_mutex_t lock;
    timeline_id timeline;
    lsn position;
    lsn released; /* the slot has let go of the WAL before this, or was not allowed to */
    double next_release;
    bool streaming;
    atomic_bool report_due;
};

static err *connect_stream(wal_stream *s, const session *server)
{
    TRY(replication_open_beside(server, &s->walsender));
    TRY(replication_identify(s->walsender, &s->identity));
    return s->slot_is_temporary ? replication_create_slot(s->walsender, s->slot, SLOT_TEMPORARY) : NULL;
}

err *wal_stream_open(const session *server, const char *slot, wal_stream **out)
{
    wal_stream *s = NEW(wal_stream);
    *s = (wal_stream){.slot = slot ? str_copy(slot) : str_format("wal_c_%016" PRIx64, random64()),
                      .slot_is_temporary = !slot,
                      .end = LSN_NEVER,
                      .lock = PTHREAD_MUTEX_INITIALIZER};
    err *e = connect_stream(s, server);
    if (e)
        wal_stream_close(s);
    else
        *out = s;
    return err_wrap(e, "open the stream of WAL");
}

const server_identity *wal_stream_identity(const wal_stream *s)
{
    return &s->identity;
}

/* With no flushed position, the server never takes us for a synchronous standby. */
static err *report(wal_stream *s)
{
    s->report_due = false;
    return replication_report(s->walsender, &(stream_positions){.written = s->position});
}

static err *could_be_synchronous(wal_stream *s, bool *out)
{
    AUTO_FREE char *standbys = NULL;
    AUTO_FREE char *name = NULL;
    TRY(replication_show(s->walsender, "synchronous_standby_names", &standbys));
    TRY(replication_show(s->walsender, "application_name", &name));
    *out = strchr(standbys, '*') || strcasestr(standbys, name);
    return NULL;
}

/*
 * Moves the slot forward. Only a flushed position does that, and from a synchronous standby it would also
 * acknowledge commits. synchronous_standby_names can change at any time, so we read it before each such
 * report, and withdraw the position right after.
 */
static err *release_wal(wal_stream *s)
{
    /* The slot keeps the segment that a standby made from this stream will ask for first. */
    lsn needed = segment_start(MIN(s->position, s->end) - 1, s->identity.segment_size);
    bool is_unsafe = true;
    if (needed <= s->released || clock_elapsed() < s->next_release)
        return NULL;
    s->released = needed;
    s->next_release = clock_elapsed() + RELEASE_PERIOD;
    TRY(replication_stop(s->walsender));
    TRY(could_be_synchronous(s, &is_unsafe));
    TRY(replication_start(s->walsender, s->slot, s->timeline, s->position));
    if (!is_unsafe)
        TRY(replication_report(s->walsender, &(stream_positions){needed, needed}));
    return report(s);
}

/* Reports by itself only while the stream's thread is with the consumer. */
static err *keep_alive(void *argument)
{
    wal_stream *s = argument;
    s->report_due = true;
    if (pthread_mutex_trylock(&s->lock) != 0)
        return NULL;
    err *e = s->streaming ? report(s) : NULL;
    pthread_mutex_unlock(&s->lock);
    return e;
}

static err *deliver(wal_stream *s, const uint8_t *data, size_t length)
{
    while (length > 0) {
        size_t piece = MIN(length, s->identity.segment_size - s->position % s->identity.segment_size);
        pthread_mutex_unlock(&s->lock);
        err *e = s->consumer.write(s->consumer.context, s->timeline, s->position, data, piece);
        pthread_mutex_lock(&s->lock);
        TRY(e);
        s->position += piece;
        data += piece;
        length -= piece;
    }
    return NULL;
}

static err *begin_timeline(wal_stream *s, timeline_id timeline, lsn from)
{
    s->timeline = timeline;
    s->position = segment_start(from, s->identity.segment_size);
    if (timeline > 1) {
        AUTO_BUF buf content = {0};
        TRY(replication_history(s->walsender, timeline, &content));
        TRY(s->consumer.history(s->consumer.context, timeline, &content));
    }
    TRY(replication_start(s->walsender, s->slot, timeline, s->position));
    s->streaming = true;
    return NULL;
}

static err *follow_fork(wal_stream *s, const stream_event *event)
{
    s->streaming = false;
    if (event->next_timeline <= s->timeline || event->position > s->position)
        return err_new(ERR_CORRUPT,
                       "the server ended timeline %u at %s, and says that timeline %u follows at %s",
                       s->timeline, format_lsn(s->position).text, event->next_timeline,
                       format_lsn(event->position).text);
    if (s->consumer.timeline_ended)
        TRY(s->consumer.timeline_ended(s->consumer.context, s->timeline, event->position));
    return begin_timeline(s, event->next_timeline, event->position);
}

static err *pump(wal_stream *s)
{
    TRY(begin_timeline(s, s->timeline, s->position));
    while (!s->closing && (s->position < s->end || s->timeline < s->end_timeline)) {
        stream_event event;
        TRY(replication_receive(s->walsender, REPORT_PERIOD, &event));
        if (event.kind == STREAM_WAL) {
            TRY(deliver(s, event.data, event.length));
            TRY(release_wal(s));
        }
        if (event.kind == STREAM_TIMELINE_END)
            TRY(follow_fork(s, &event));
        else if (event.reply_wanted || s->report_due)
            TRY(report(s));
    }
    return NULL;
}

static err *run(void *argument)
{
    wal_stream *s = argument;
    timer heartbeat;
    timer_start(&heartbeat, NULL, REPORT_PERIOD, keep_alive, s);
    pthread_mutex_lock(&s->lock);
    err *e = pump(s);
    pthread_mutex_unlock(&s->lock);
    timer_stop(&heartbeat);
    /* Before the latch opens, so that the waiter sees the failure. */
    group_fail(s->group, err_wrap(e, "stream WAL"));
    latch_open(&s->done);
    return NULL;
}

void wal_stream_start(wal_stream *s, timeline_id timeline, lsn from, wal_consumer consumer, task_group *group)
{
    s->timeline = timeline;
    s->position = from;
    s->released = segment_start(from, s->identity.segment_size);
    s->consumer = consumer;
    s->group = group;
    s->thread = pool_new(1, 0);
    pool_submit(s->thread, group, run, s);
}

err *wal_stream_finish(wal_stream *s, timeline_id timeline, lsn end)
{
    s->end_timeline = timeline;
    s->end = end;
    replication_wake(s->walsender);
    latch_wait(&s->done);
    return s->group->failed ? err_new(ERR_CANCELLED, "stopped") : NULL;
}

err *wal_stream_rest(wal_stream *s)
{
    return err_wrap(replication_stop(s->walsender), "end the stream of WAL");
}

void wal_stream_close(wal_stream *s)
{
    if (!s)
        return;
    s->closing = true;
    if (s->walsender)
        replication_wake(s->walsender);
    pool_free(s->thread);
    replication_close(s->walsender);
    free(s->slot);
    free(s);
}
