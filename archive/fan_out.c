#include "archive/fan_out.h"

#include <math.h>

#include "archive/marker.h"
#include "archive/mirror_record.h"
#include "archive/outages.h"
#include "base/log.h"
#include "storage/crypto/key_ids.h"

/* An archive gets this long, and the time that the bytes take on a slow network, before others step in. */
#define PATIENCE_SECONDS 2
#define POOR_BYTES_PER_SECOND 16e6
/* Where all are slow, one may still take so many times as long as the fastest. */
#define SLOWEST_FACTOR 3
#define PROBE_SECONDS 5
#define TICK_SECONDS 0.05

/* In the order in which they are tried. */
typedef enum { IN_SERVICE, NOTED_DOWN, FAILOVER, FAILOVER_NOTED_DOWN, STANDING_COUNT } standing;

typedef struct {
    struct spreading *owner;
    archive *archive;
    standing standing;
    bool answers; /* for `archives_in_service` */
    double began; /* 0 until then */

    /* Under the owner's lock. */
    task_group *group; /* while it runs */
    bool is_given_up, has_ended, is_refusal;
    double seconds;
    err *failure;
} attempt;

typedef struct spreading {
    archive *first;
    const shared_write *write;
    double patience;
    attempt attempts[1 + 2 * MOST_MIRRORS];
    size_t count;
    pool *threads;
    task_group group;
    pthread_mutex_t lock;
    pthread_cond_t ended;
} spreading;

/* An unmounted disk and a missing bucket are reported as mistakes, but say nothing against the writer. */
bool fan_out_is_outage(archive *first, const err *e)
{
    bool is_established = false;
    if (!err_is(e, ERR_INVALID))
        return err_is(e, ERR_TRANSIENT) || err_is(e, ERR_SYSTEM) || err_is(e, ERR_DENIED);
    return !err_succeeded(archive_is_established(first, &is_established)) || !is_established;
}

/* A branch that was reset keeps its name, so the mirror may still have the earlier one. */
static err *require_same_branch(archive *first, archive *other)
{
    TRY(archive_load_branch(other));
    instant created = archive_branch(first)->created;
    if (!created || created == archive_branch(other)->created)
        return NULL;
    return err_new(ERR_INVALID, "%s is an earlier branch of that name", archive_location(other));
}

/* A mirror that is set up shows that there has been a first archive, so no new one is begun in its place. */
static err *refuse_vanished(const spreading *s)
{
    bool is_established = true;
    for (const attempt *at = s->attempts + 1; at < s->attempts + s->count && at->standing < FAILOVER; at++) {
        TRY(archive_is_established(s->first, &is_established));
        if (!is_established && err_succeeded(mirror_require_record(at->archive)))
            return archive_vanished(s->first);
    }
    return NULL;
}

static err *store_in(const attempt *at)
{
    const spreading *s = at->owner;
    if (at->archive == s->first) {
        TRY(refuse_vanished(s));
    } else if (at->standing < FAILOVER) {
        TRY(mirror_require_record(at->archive));
        TRY(require_same_branch(s->first, at->archive));
    }
    return s->write->store(s->write->context, at->archive);
}

static err *run_attempt(void *task)
{
    attempt *at = task;
    spreading *s = at->owner;
    task_group own;
    group_begin(&own);
    pthread_mutex_lock(&s->lock);
    at->group = &own;
    err *e = at->is_given_up ? err_new(ERR_CANCELLED, "stopped") : NULL;
    pthread_mutex_unlock(&s->lock);
    if (!e)
        e = store_in(at);
    bool is_refusal = err_is(e, ERR_CONFLICT) || (e && at->archive == s->first && !cancel_requested() &&
                                                  !fan_out_is_outage(s->first, e));
    pthread_mutex_lock(&s->lock);
    at->group = NULL;
    at->has_ended = true;
    at->is_refusal = is_refusal;
    at->failure = e;
    at->seconds = clock_elapsed() - at->began;
    pthread_cond_broadcast(&s->ended);
    pthread_mutex_unlock(&s->lock);
    err_free(group_end(&own, NULL));
    return NULL;
}

static bool is_running(const attempt *at)
{
    return at->began && !at->has_ended;
}

static bool has_succeeded(const attempt *at)
{
    return at->has_ended && !at->failure;
}

/* The functions from here to `advance` need the lock. */

static void start(spreading *s, attempt *at)
{
    if (at->began)
        return;
    at->began = clock_elapsed();
    pool_submit(s->threads, &s->group, run_attempt, at);
}

static void give_up(attempt *at)
{
    at->is_given_up = true;
    if (at->group)
        group_fail(at->group, err_new(ERR_CANCELLED, "stopped"));
}

/* Whether it is running, and not yet late. */
static bool is_promising(const spreading *s, const attempt *at)
{
    return is_running(at) && clock_elapsed() < at->began + s->patience;
}

/* Once none is promising and none has succeeded. Of the failover storages, only one is meant to get it. */
static void start_next_resort(spreading *s)
{
    bool has_started = false;
    for (standing wanted = NOTED_DOWN; wanted < STANDING_COUNT && !has_started; wanted++) {
        for (attempt *at = s->attempts; at < s->attempts + s->count; at++) {
            if (at->began || at->standing != wanted || (has_started && wanted >= FAILOVER))
                continue;
            start(s, at);
            has_started = true;
        }
    }
}

/* Starts what is due, and gives up what is too late. Returns whether any is running. */
static bool advance(spreading *s)
{
    attempt *end = s->attempts + s->count;
    double fastest = INFINITY;
    bool is_refused = false, has_hope = false, any_runs = false;
    for (attempt *at = s->attempts; at < end; at++) {
        fastest = has_succeeded(at) ? MIN(fastest, at->seconds) : fastest;
        is_refused |= at->is_refusal;
    }
    for (attempt *at = s->attempts; at < end && !is_refused; at++) {
        if (at->standing == IN_SERVICE && !(s->write->first_decides && is_promising(s, s->attempts)))
            start(s, at);
        has_hope |= is_promising(s, at);
    }
    if (!is_refused && !has_hope && isinf(fastest))
        start_next_resort(s);
    for (attempt *at = s->attempts; at < end; at++) {
        bool is_too_late = clock_elapsed() - at->began > MAX(s->patience, SLOWEST_FACTOR * fastest);
        if (is_running(at) && (is_refused || is_too_late))
            give_up(at);
        any_runs |= is_running(at);
    }
    return any_runs;
}

static void warn_of_unopened(err *e)
{
    static _Atomic double quiet_until;
    bool is_due = clock_elapsed() >= quiet_until;
    if (is_due)
        quiet_until = clock_elapsed() + OUTAGE_SECONDS;
    log_and_free(is_due ? LOG_WARNING : LOG_DEBUG, e);
}

static void add_attempts(spreading *s, const mirror_set *mirrors)
{
    s->attempts[s->count++] = (attempt){s, s->first, archive_is_down(s->first) ? NOTED_DOWN : IN_SERVICE};
    for (size_t i = 0; i < mirrors->count; i++) {
        archive *other = NULL;
        err *e = mirror_open(mirrors->items[i], &other);
        if (e) {
            warn_of_unopened(e);
            continue;
        }
        standing usual = mirror_is_failover(mirrors->items[i]) ? FAILOVER : IN_SERVICE;
        s->attempts[s->count++] = (attempt){s, other, usual + archive_is_down(other)};
    }
}

static void note_outcome(const spreading *s, attempt *at)
{
    if (!has_succeeded(at) && at->standing < FAILOVER)
        archive_note_difference(s->first);
    if (has_succeeded(at) && (at->standing == NOTED_DOWN || at->standing == FAILOVER_NOTED_DOWN))
        archive_note_answer(at->archive);
    if (!at->failure)
        return;
    log_level level = archive_is_down(at->archive) ? LOG_DEBUG : LOG_WARNING;
    archive_note_outage(at->archive);
    if (at->is_given_up)
        at->failure =
            err_first(err_new(ERR_TRANSIENT, "it has not answered in %s", format_duration(at->seconds).text),
                      at->failure);
    log_and_free(level, err_wrap(at->failure, "going on without %s until it has been caught up",
                                 archive_location(at->archive)));
    at->failure = NULL;
}

/* Takes the failures out of the attempts. */
static err *conclude(spreading *s, archive_set *holders)
{
    attempt *end = s->attempts + s->count;
    err *refusal = NULL, *failure = NULL;
    for (attempt *at = s->attempts; at < end; at++) {
        if (has_succeeded(at))
            holders->items[holders->count++] = at->archive;
        if (at->is_refusal) {
            refusal = err_first(refusal, at->failure);
            at->failure = NULL;
        }
    }
    if (!refusal)
        refusal = cancel_check();
    for (attempt *at = s->attempts; at < end; at++) {
        if (!refusal && holders->count > 0)
            note_outcome(s, at);
        else if (!refusal && !failure)
            failure = at->failure;
        else
            log_and_free(refusal ? LOG_DEBUG : LOG_WARNING, at->failure);
    }
    return refusal ? refusal : failure;
}

static err *require_record_afresh(void *a)
{
    return mirror_require_record_afresh(a);
}

/* A failure is transient, since the next try passes such a mirror by and turns to the first archive. */
static err *require_listed_holder(const archive *first, const archive_set *holders)
{
    err *e = NULL;
    for (size_t i = 0; i < holders->count; i++) {
        archive *a = holders->items[i];
        err_free(e);
        if (a == first || archive_is_failover(a) ||
            !(e = run_shielded(PROBE_SECONDS, require_record_afresh, a)))
            return NULL;
    }
    return err_first(cancel_check(), err_as(ERR_TRANSIENT, e));
}

err *fan_out(archive *first, const shared_write *write, archive_set *holders)
{
    mirror_set mirrors;
    archive_set unwanted;
    holders = holders ? holders : &unwanted;
    holders->count = 0;
    /* A list that cannot be read must not stop archiving. Health reports it. */
    log_and_free(LOG_DEBUG, archive_mirrors_known(first, &mirrors));
    bool first_has_it = mirrors.count == 0;
    if (first_has_it) {
        TRY(write->store(write->context, first));
        /* Storing has read the policy. */
        log_and_free(LOG_DEBUG, archive_mirrors_known(first, &mirrors));
    }
    if (mirrors.count == 0) {
        *holders = (archive_set){{first}, 1};
        return NULL;
    }
    spreading s = {first,
                   write,
                   PATIENCE_SECONDS + (double)write->size / POOR_BYTES_PER_SECOND,
                   .threads = pool_new(1 + (unsigned)mirrors.count, 0),
                   .lock = PTHREAD_MUTEX_INITIALIZER,
                   .ended = PTHREAD_COND_INITIALIZER};
    add_attempts(&s, &mirrors);
    if (first_has_it)
        s.attempts[0] = (attempt){&s, first, .began = clock_elapsed(), .has_ended = true};
    group_begin(&s.group);
    pthread_mutex_lock(&s.lock);
    while (advance(&s))
        wait_briefly(&s.ended, &s.lock, TICK_SECONDS);
    pthread_mutex_unlock(&s.lock);
    err_free(group_end(&s.group, NULL));
    pool_free(s.threads);
    TRY(conclude(&s, holders));
    return require_listed_holder(first, holders);
}

static err *ask(void *argument)
{
    archive *a = argument;
    bool exists = false;
    TRY(store_exists(archive_store(archive_main(a)), MARKER_KEY, &exists));
    /* Only a read tells a new archive from a bucket that does not exist. */
    if (!exists)
        TRY(err_ignore(ERR_NOT_FOUND, store_read(archive_store(archive_main(a)), MARKER_KEY, 0, 1,
                                                 trimmer_sink(&(trimmer){0}), NULL)));
    return archive_is_mirror(a) ? mirror_require_record(a) : NULL;
}

static err *probe(archive *a, err *(*question)(void *), const char *whom)
{
    TRY(cancel_check());
    err *e = run_shielded(PROBE_SECONDS, question, a);
    if (!err_is(e, ERR_CANCELLED))
        return e;
    err_free(e);
    TRY(cancel_check());
    return err_new(ERR_TRANSIENT, "%s does not answer within %d s", whom, PROBE_SECONDS);
}

err *archive_probe(archive *a)
{
    return probe(a, ask, archive_location(a));
}

/* A mirror in another region may have its key there too. */
static err *ask_for_key(void *a)
{
    return keyring_prepare_writer(archive_keys(a), &(uint64_t){0}, &(key_ids){0});
}

err *mirror_reach(mirror *m, archive **out)
{
    TRY(mirror_open(m, out));
    return archive_probe(*out);
}

/* A mirror proper is set up after the first, so a first archive without a marker has vanished. */
static bool is_in_service(archive *first, archive *a, bool has_mirror_proper)
{
    bool is_established = true;
    err *e = archive_probe(a);
    if (!e && a != first)
        e = require_same_branch(first, a);
    if (!e && a != first && keyring_writer_needs_request(archive_keys(a)))
        e = probe(a, ask_for_key, "its KMS");
    if (!e && a == first && has_mirror_proper)
        e = archive_is_established(a, &is_established);
    if (!e)
        return is_established;
    if (!err_is(e, ERR_CANCELLED))
        archive_note_outage(a);
    log_and_free(LOG_WARNING,
                 err_wrap(err_ignore(ERR_CANCELLED, e), "going on without %s", archive_location(a)));
    return false;
}

static err *probe_unless_down(void *has_mirror_proper, size_t index, void *attempts)
{
    attempt *at = (attempt *)attempts + index;
    at->answers = at->standing == IN_SERVICE &&
                  is_in_service(at->owner->first, at->archive, *(bool *)has_mirror_proper);
    return NULL;
}

err *archives_in_service(archive *first, archive_set *out, bool *is_all)
{
    mirror_set mirrors;
    bool is_established = false;
    size_t proper = 0;
    *out = (archive_set){0};
    log_and_free(LOG_WARNING, archive_mirrors_known(first, &mirrors));
    if (mirrors.count == 0) {
        /* This reads the marker, which has the policy, and which the caller would read next. */
        err *e = archive_is_established(first, &is_established);
        TRY(err_ignore_if(!err_is(e, ERR_TRANSIENT) && !err_is(e, ERR_CANCELLED), e));
        log_and_free(LOG_DEBUG, archive_mirrors_known(first, &mirrors));
    }
    spreading s = {first};
    if (mirrors.count > 0)
        add_attempts(&s, &mirrors);
    for (size_t i = 0; i < mirrors.count; i++)
        proper += !mirror_is_failover(mirrors.items[i]);
    TRY(s.count > 0
            ? run_for_each((unsigned)s.count, s.attempts, s.count, probe_unless_down, &(bool){proper > 0})
            : NULL);
    for (attempt *at = s.attempts; at < s.attempts + s.count; at++)
        if (at->answers)
            out->items[out->count++] = at->archive;
    for (standing wanted = NOTED_DOWN; wanted < STANDING_COUNT; wanted++)
        for (attempt *at = s.attempts; at < s.attempts + s.count && out->count == 0; at++)
            if (at->standing == wanted && is_in_service(first, at->archive, proper > 0))
                out->items[out->count++] = at->archive;
    if (out->count == 0)
        *out = (archive_set){{first}, 1};
    if (is_all)
        *is_all = out->items[0] == first && out->count == 1 + proper;
    return cancel_check();
}

bool archives_share_key(const archive *a, const archive *b)
{
    return keyring_writer_id(archive_keys(a)) == keyring_writer_id(archive_keys(b));
}

bool mirrors_have_other_keys(archive *first)
{
    mirror_set mirrors;
    err_free(archive_mirrors_known(first, &mirrors));
    for (size_t i = 0; i < mirrors.count; i++) {
        archive *other = NULL;
        /* The receiver asks before each tail, and must not wait for the KMS of a region that is down. */
        if (err_succeeded(mirror_open(mirrors.items[i], &other)) &&
            (keyring_writer_needs_request(archive_keys(other)) || !archives_share_key(first, other)))
            return true;
    }
    return false;
}
