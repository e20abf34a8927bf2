/*
 * Uploads tails and segments in parallel, and tracks the position up to which all of them are stored.
 *
 * Commits may be waiting for that position, so one slow request must not hold it back. An upload that is late
 * is hedged: it is sent again, and the first attempt to succeed cancels the others. Uploads end in any order,
 * and the position moves only over those that leave no hole. A segment's tails are removed only when the
 * segment is stored and none of them can still be written.
 *
 * An upload goes to the archive and its mirrors (archive/fan_out.h), and the fence is checked in each.
 */
#include "wal/receive/shipper.h"

#include <math.h>

#include "base/log.h"

#define THREADS 64
#define MAX_ATTEMPTS 3
#define FIRST_LATENCY 0.05
/*
 * An upload is late after so many times the usual latency, plus the time that its size takes on a slow
 * network.
 */
#define HEDGE_FACTOR 3
#define HEDGE_MIN_SECONDS 0.05
#define POOR_BYTES_PER_SECOND 10e6
/* Larger tails say more about bandwidth than about latency. */
#define SMALL_TAIL (256 * KIB)
#define PAUSE_AFTER_FAILURE 1.0

typedef struct {
    shipper *owner;
    tail_object span;
    instant arrived;
    open_segment *segment; /* NULL for a tail */
    bool has_tails;
    buf packed;
    buf wal, trailer; /* of a tail, if a mirror has another key and so cannot take `packed` */
    double hedge_at;
    unsigned submitted;

    /* Under the shipper's lock. */
    bool done;
    archive_set holders;
    unsigned begun, ended;
    task_group *running[MAX_ATTEMPTS];
} job;

struct shipper {
    shipper_config config;
    task_group group;
    pool *threads;
    VEC(job *) jobs; /* in the order they were added */
    lsn stored;
    lsn newest;   /* the start of the segment that the last upload lies in */
    lsn recorded; /* stamps and marks say that the archive is whole up to here */
    pthread_mutex_t lock;
    double latency;      /* under `lock` */
    archive_set holders; /* of the last upload; under `lock` */
};

shipper *shipper_new(const shipper_config *config)
{
    shipper *s = NEW(shipper);
    *s = (shipper){.config = *config,
                   .threads = pool_new(THREADS, 0),
                   .stored = config->stored,
                   .lock = PTHREAD_MUTEX_INITIALIZER,
                   .latency = FIRST_LATENCY};
    group_begin(&s->group);
    return s;
}

static size_t size_of(const job *j)
{
    return j->segment ? open_segment_size(j->segment) : j->packed.length;
}

/* A refusal or a full disk is a mistake in the set-up at first, and an outage once writing has worked. */
static bool is_worth_retrying(const receive_counters *counters, const err *e)
{
    return err_is(e, ERR_TRANSIENT) ||
           (counters->bytes > 0 && (err_is(e, ERR_DENIED) || err_is(e, ERR_SYSTEM)));
}

static err *store_tail(const job *j, archive *a)
{
    AUTO_BUF buf packed = {0};
    if (archives_share_key(j->owner->config.archive, a))
        return tail_store(a, &j->span, &j->packed);
    if (j->wal.length == 0)
        return err_new(ERR_TRANSIENT, "a tail was encrypted before this mirror was known");
    TRY(tail_pack(a, &j->span, j->wal.data, &j->trailer, &packed));
    return tail_store(a, &j->span, &packed);
}

typedef struct {
    const job *job;
    atomic_bool first_has_it; /* so that only the fence's check is repeated */
} shipment;

static err *store_and_look(void *context, archive *a)
{
    shipment *sent = context;
    const job *j = sent->job;
    const shipper_config *config = &j->owner->config;
    if (a != config->archive || !sent->first_has_it) {
        /* A mirror that was down when the stream began has not been checked for its cluster and key. */
        TRY(a != config->archive
                ? archive_claim(a, (cluster_identity){config->system_id, config->segment_size})
                : NULL);
        TRY(j->segment ? open_segment_store_in(j->segment, a) : store_tail(j, a));
    }
    if (a == config->archive)
        sent->first_has_it = true;
    return config->fence ? primary_fence_check(config->fence, a) : NULL;
}

/* If the server dies meanwhile, this may be the last copy of the WAL, so an outage never makes us drop it. */
static err *upload(const job *j, archive_set *holders)
{
    const shipper_config *config = &j->owner->config;
    shipment sent = {j};
    for (;;) {
        TRY(cancel_check());
        err *e = fan_out(config->archive,
                         &(shared_write){store_and_look, &sent, size_of(j), j->segment != NULL}, holders);
        if (!is_worth_retrying(config->counters, e))
            return e;
        config->counters->store_failures++;
        log_and_free(LOG_WARNING, err_wrap(e, "trying again, while the slot keeps WAL on the server"));
        TRY(cancel_sleep(PAUSE_AFTER_FAILURE));
    }
}

/* Needs the lock. */
static void cancel_attempts(job *j)
{
    j->done = true;
    for (size_t i = 0; i < MAX_ATTEMPTS; i++)
        if (j->running[i])
            group_fail(j->running[i], err_new(ERR_CANCELLED, "stored by another request"));
}

/* Needs the lock. */
static void note_success(job *j, double seconds, const archive_set *holders)
{
    shipper *s = j->owner;
    s->holders = j->holders = *holders;
    receive_counters *counters = s->config.counters;
    *(j->segment ? &counters->segments : &counters->tails) += 1;
    counters->bytes += size_of(j);
    if (!j->segment && size_of(j) <= SMALL_TAIL)
        s->latency += (MIN(seconds, HEDGE_FACTOR * s->latency) - s->latency) / 8;
    cancel_attempts(j);
}

static err *attempt(void *task)
{
    job *j = task;
    shipper *s = j->owner;
    task_group own;
    group_begin(&own);
    pthread_mutex_lock(&s->lock);
    unsigned number = j->begun++;
    bool needed = !j->done;
    j->running[number] = &own;
    pthread_mutex_unlock(&s->lock);

    double began = clock_elapsed();
    archive_set holders = {0};
    err *e = needed ? upload(j, &holders) : NULL;

    pthread_mutex_lock(&s->lock);
    j->running[number] = NULL;
    if (!e && !j->done)
        note_success(j, clock_elapsed() - began, &holders);
    bool settled = j->done;
    j->ended++;
    pthread_mutex_unlock(&s->lock);
    s->config.wake(s->config.context);
    return err_ignore_if(settled, group_end(&own, e));
}

/* Needs the lock. */
static void submit(shipper *s, job *j)
{
    double patience =
        MAX(HEDGE_FACTOR * s->latency, HEDGE_MIN_SECONDS) + (double)size_of(j) / POOR_BYTES_PER_SECOND;
    j->submitted++;
    /* A segment is costly to send again, so it starts as if it had been once. */
    unsigned round = j->submitted + (j->segment != NULL);
    j->hedge_at = round < MAX_ATTEMPTS ? clock_elapsed() + patience * round * round : INFINITY;
    pool_submit(s->threads, &s->group, attempt, j);
}

static void add(shipper *s, job added)
{
    job *j = NEW(job);
    *j = added;
    VEC_PUSH(&s->jobs, j);
    pthread_mutex_lock(&s->lock);
    submit(s, j);
    pthread_mutex_unlock(&s->lock);
}

static wal_stamp next_stamp(shipper *s, lsn begin, codec c)
{
    wal_stamp stamp = {.whole_until = MIN(s->stored, begin)};
    s->newest = segment_start(begin, s->config.segment_size);
    if (stamp_fits(c))
        s->recorded = MAX(s->recorded, stamp.whole_until);
    return stamp;
}

err *shipper_add_tail(shipper *s, lsn begin, lsn end, const void *wal, instant arrived)
{
    job tail = {.owner = s, .span = {s->config.timeline, begin, end}, .arrived = arrived};
    wal_stamp stamp = next_stamp(s, begin, CODEC_ZSTD);
    AUTO_BUF buf trailer = {0};
    stamp_append(&stamp, CODEC_ZSTD, &trailer);
    TRY(tail_pack(s->config.archive, &tail.span, wal, &trailer, &tail.packed));
    if (mirrors_have_other_keys(s->config.archive)) {
        buf_append(&tail.wal, wal, end - begin);
        buf_append(&tail.trailer, trailer.data, trailer.length);
    }
    add(s, tail);
    return NULL;
}

err *shipper_add_segment(shipper *s, open_segment *segment, lsn start, instant finished, bool has_tails,
                         instant arrived)
{
    wal_stamp stamp = next_stamp(s, start, open_segment_codec(segment));
    stamp.finished = finished;
    TRY(open_segment_finish(segment, &stamp));
    add(s, (job){.owner = s,
                 .span = {s->config.timeline, start, start + s->config.segment_size},
                 .arrived = arrived,
                 .segment = segment,
                 .has_tails = has_tails});
    return NULL;
}

static err *store_mark(void *task)
{
    AUTO_FREE job *j = task;
    const shipper_config *config = &j->owner->config;
    for (size_t i = 0; i < j->holders.count; i++) {
        err *e = wal_mark_store(j->holders.items[i], MARK_WHOLE, config->timeline, j->span.begin,
                                config->segment_size);
        log_and_free(LOG_WARNING, err_wrap(err_ignore(ERR_CANCELLED, e), "record that the archive is whole"));
    }
    return NULL;
}

/* Needs the lock. */
static void mark_whole(shipper *s, lsn whole)
{
    job *j = NEW(job);
    *j = (job){.owner = s, .span.begin = whole, .holders = s->holders};
    s->recorded = MAX(s->recorded, whole);
    pool_submit(s->threads, &s->group, store_mark, j);
}

/* Only where the segment is. A listing also finds what hedges, earlier runs and other receivers wrote. */
static err *remove_tails(void *task)
{
    AUTO_FREE job *j = task;
    const shipper_config *config = &j->owner->config;
    for (size_t i = 0; i < j->holders.count; i++) {
        AUTO_TAILS tail_list tails = {0};
        err *e = tails_list_after(j->holders.items[i], config->timeline, j->span.begin, &tails);
        if (!e)
            e = tails_remove(j->holders.items[i], &tails, config->timeline, j->span.begin,
                             config->segment_size);
        log_and_free(LOG_WARNING,
                     err_wrap(err_ignore(ERR_CANCELLED, e), "remove the tails of a whole segment"));
    }
    return NULL;
}

static void retire(shipper *s, job *j)
{
    open_segment_free(j->segment);
    buf_free(&j->packed);
    buf_free(&j->wal);
    buf_free(&j->trailer);
    if (j->done && j->has_tails)
        pool_submit(s->threads, &s->group, remove_tails, j);
    else
        free(j);
}

/* Needs the lock. An upload can fill the hole that an earlier one leaves, so one pass is not enough. */
static void advance(shipper *s)
{
    for (lsn before = LSN_NEVER; before != s->stored;) {
        before = s->stored;
        VEC_EACH (j, &s->jobs)
            if ((*j)->done && (*j)->span.begin <= s->stored)
                s->stored = MAX(s->stored, (*j)->span.end);
    }
}

/* Needs the lock. */
static void account_for(shipper *s, job *j, shipper_state *state)
{
    if (!j->done && j->hedge_at <= clock_elapsed()) {
        s->config.counters->hedges++;
        submit(s, j);
    }
    state->bytes += size_of(j) + j->wal.length;
    if (j->span.end > s->stored && !state->unstored_since)
        state->unstored_since = j->arrived;
    if (j->done)
        return;
    state->poll_by = MIN(state->poll_by, j->hedge_at);
    state->tails += !j->segment;
    if (j->segment)
        state->oldest_segment = MIN(state->oldest_segment, j->span.begin);
}

shipper_state shipper_poll(shipper *s)
{
    pthread_mutex_lock(&s->lock);
    advance(s);
    shipper_state state = {.stored = s->stored,
                           .oldest_segment = LSN_NEVER,
                           .latency = s->latency,
                           .poll_by = INFINITY,
                           .holders = s->holders};
    size_t kept = 0;
    lsn last_tail = 0; /* the end of the last one that may still be written */
    VEC_EACH (slot, &s->jobs) {
        job *j = *slot;
        if (!j->segment && j->span.end <= s->stored)
            cancel_attempts(j);
        bool awaits_its_tails = j->segment && last_tail > j->span.begin;
        if (j->done && j->ended == j->submitted && j->span.end <= s->stored && !awaits_its_tails) {
            if (j->segment && !stamp_fits(open_segment_codec(j->segment)))
                mark_whole(s, j->span.begin);
            retire(s, j);
            continue;
        }
        last_tail = j->segment ? last_tail : j->span.end;
        account_for(s, j, &state);
        s->jobs.items[kept++] = j;
    }
    s->jobs.count = kept;
    /*
     * A stamp that was made while earlier uploads ran says that they were in flight. The next stamp would
     * correct that, but an idle server sends nothing, so a mark does.
     */
    if (kept == 0 && s->newest > s->recorded)
        mark_whole(s, s->newest);
    pthread_mutex_unlock(&s->lock);
    return state;
}

err *shipper_drain(shipper *s)
{
    for (shipper_poll(s); s->jobs.count > 0; shipper_poll(s))
        TRY(cancel_sleep(0.002));
    return NULL;
}

err *shipper_end(shipper *s, err *outcome)
{
    err *e = group_end(&s->group, outcome);
    pool_free(s->threads);
    VEC_EACH (j, &s->jobs) {
        (*j)->has_tails = false;
        retire(s, *j);
    }
    VEC_FREE(&s->jobs);
    free(s);
    return e;
}
