/*
 * A store cannot overwrite or remove an object on condition that it is still ours, and a job can be paused
 * between any look and the write that follows it. So no two jobs ever share a key:
 *
 * - A job stores its claim under a random key and then lists the claims on the same thing. It holds the lease
 *   if it sees no other live one. Of two contenders, at least the later sees the earlier.
 * - Renewing and releasing touch only that key. A job that takes over removes the dead claim.
 * - A renewal could bring a removed claim back. So a holder counts itself out once, on its own monotonic
 *   clock, nearly the whole lease has passed since it last began a renewal that succeeded.
 */
#include "archive/lease.h"

#include <inttypes.h>
#include <string.h>

#include "archive/state.h"
#include "base/hash.h"
#include "base/log.h"
#include "base/text.h"

#define EXPIRY_LEASES LEASE_FOLDER "expiry-"
/* wal-c 0.1 numbers its claims from 1, and gives up if it sees a key that sorts after its own. */
#define CLAIM_NUMBER "000000-"
#define TRUSTED_SECONDS (LEASE_SECONDS - 2 * LEASE_RENEWAL_SECONDS)
#define RELEASE_SECONDS 30
#define WITHDRAWAL_SECONDS 5
/* Of two that see each other, the one with the lower key waits this long for the other to withdraw. */
#define CONTEST_SECONDS 2
#define CONTEST_POLL_SECONDS 0.1

struct lease {
    archive *archive;
    char *backup, *reads; /* `backup` is NULL for an expiry */
    bool removes;
    char *prefix; /* of the keys of all claims on the same thing */
    char *key;
    _Atomic bool is_stored;
    _Atomic double renewed_at;
};

static err *lost(const lease *l)
{
    return err_hint(
        l->backup ? err_new(ERR_CONFLICT, "another job took backup %s for dead and cleared it", l->backup)
                  : err_new(ERR_CONFLICT, "another job took this one for dead"),
        "this process was stopped or cut off for minutes; run it again");
}

static void encode(const lease *l, buf *out)
{
    lease_record_encode(&(leased_job){l->backup, l->reads}, LEASE_SECONDS, out);
}

static bool is_rival(const lease *l, const leased_job *job)
{
    return text_starts_with(job->key, l->prefix);
}

/* Loads the other jobs' claims: on any backup, or on expiry. With `claimed`, ours must be listed too. */
static err *look(lease *l, bool claimed, leased_jobs *others)
{
    AUTO_LISTING store_listing existing = {0};
    TRY(store_list(l->archive->store, &(store_query){.prefix = l->backup ? BACKUP_LEASES : EXPIRY_LEASES},
                   &existing));
    const store_object *own = store_listing_find(&existing, l->key);
    if (claimed && !own)
        return lost(l);
    l->is_stored = claimed;
    VEC_EACH (object, &existing)
        if (object != own && !text_starts_with(object->key, HOLD_PREFIX))
            TRY(lease_record_load(l->archive, object, others));
    return NULL;
}

static const leased_job *first_live_rival(const lease *l, const leased_jobs *others)
{
    VEC_EACH (job, others)
        if (job->live && is_rival(l, job))
            return job;
    return NULL;
}

static bool may_withdraw(const lease *l, const leased_job *rival)
{
    instant written = rival->until - LEASE_SECONDS * MICROS_PER_SECOND;
    return l->is_stored && strcmp(l->key, rival->key) < 0 &&
           archive_now(l->archive) - written < CONTEST_SECONDS * MICROS_PER_SECOND;
}

static err *clear_dead(const lease *l, const leased_job *job)
{
    AUTO_FREE char *folder = job->backup ? str_format(BACKUP_FOLDER "%s/", job->backup) : NULL;
    err *e = folder ? store_abort_uploads(l->archive->store, folder) : NULL;
    /*
     * If its uploads could not be abandoned, a claim on another name stays, as the only trace of them. A
     * claim on our name must go in any case, so that its job stops if it is only paused.
     */
    if (!e && !is_rival(l, job))
        e = store_remove_one(l->archive->store, job->key);
    log_and_free(LOG_WARNING, err_wrap(e, "clean up after a backup that died"));
    return is_rival(l, job) ? store_remove_one(l->archive->store, job->key) : NULL;
}

static err *contend(lease *l, bool claimed)
{
    AUTO_LEASED_JOBS leased_jobs others = {0};
    TRY(look(l, claimed, &others));
    for (const leased_job *rival; (rival = first_live_rival(l, &others));) {
        if (!may_withdraw(l, rival))
            return err_new(ERR_CONFLICT, "%s holds the lease until %s", rival->holder,
                           format_instant(rival->until).text);
        TRY(cancel_sleep(CONTEST_POLL_SECONDS));
        leased_jobs_free(&others);
        TRY(look(l, claimed, &others));
    }
    VEC_EACH (job, &others)
        if (!job->live && claimed)
            TRY(clear_dead(l, job));
    return NULL;
}

static err *withdraw(void *l)
{
    return lease_release(l);
}

static err *take(lease *l)
{
    AUTO_BUF buf text = {0};
    encode(l, &text);
    l->renewed_at = clock_elapsed();
    err *e = store_create_unique(l->archive->store, l->key, &(struct iovec){text.data, text.length}, 1);
    if (l->removes && err_is_full(e)) {
        log_and_free(LOG_DEBUG, err_wrap(e, "going on without a lease"));
        return contend(l, false);
    }
    if (err_is(e, ERR_DENIED))
        return e;
    if (e || (e = contend(l, true)))
        log_and_free(LOG_DEBUG, run_shielded(WITHDRAWAL_SECONDS, withdraw, l));
    return e;
}

static err *acquire(archive *a, const char *backup, const char *reads, bool removes, lease **out)
{
    lease *l = NEW(lease);
    label segment = backup_name_segment(backup ? backup : "");
    *l = (lease){a, str_copy(backup), str_copy(reads), removes,
                 backup ? str_format(BACKUP_LEASES "%.8s-%s-", segment.text, segment.text + 8)
                        : str_copy(EXPIRY_LEASES)};
    l->key = str_format("%s" CLAIM_NUMBER "%016" PRIx64 ".json", l->prefix, random64());
    err *e = take(l);
    if (e)
        lease_free(l);
    else
        *out = l;
    if (!err_is(e, ERR_CONFLICT))
        return e;
    return err_hint(backup ? err_wrap(e, "another backup named %s is running", backup)
                           : err_wrap(e, "another expire or delete is running"),
                    "wait for it to end");
}

err *lease_acquire(archive *a, const char *backup, const char *reads, lease **out)
{
    return acquire(a, backup, reads, false, out);
}

err *lease_acquire_to_remove(archive *a, const char *backup, lease **out)
{
    return acquire(a, backup, NULL, true, out);
}

err *leases_list(archive *a, leased_jobs *out)
{
    AUTO_LISTING store_listing existing = {0};
    AUTO_LEASED_JOBS leased_jobs all = {0};
    TRY(store_list(a->store, &(store_query){.prefix = BACKUP_LEASES}, &existing));
    VEC_EACH (object, &existing)
        if (!text_starts_with(object->key, FILL_HOLD_PREFIX))
            TRY(lease_record_load(a, object, &all));
    VEC_EACH (job, &all) {
        if (!job->backup)
            continue;
        VEC_PUSH(out, *job);
        *job = (leased_job){0};
    }
    return NULL;
}

bool lease_has_key(const lease *l, const char *key)
{
    return text_equal(l->key, key);
}

static err *check_in_time(const lease *l)
{
    return clock_elapsed() - l->renewed_at < TRUSTED_SECONDS ? NULL : lost(l);
}

err *lease_check(const lease *l)
{
    AUTO_LISTING store_listing claims = {0};
    if (!l->is_stored)
        return NULL;
    TRY(store_list(l->archive->store, &(store_query){.prefix = l->prefix}, &claims));
    /*
     * A later contender sees this claim and withdraws. But wal-c 0.1 looks before it claims and may have
     * missed ours, so a claim of its kind, which sorts last, means that we have lost.
     */
    if (!store_listing_find(&claims, l->key) ||
        !text_starts_with(VEC_LAST(&claims)->key + strlen(l->prefix), CLAIM_NUMBER))
        return lost(l);
    return check_in_time(l);
}

static err *renew(void *held)
{
    lease *l = held;
    if (!l->is_stored)
        return take(l);
    TRY(lease_check(l));
    AUTO_BUF buf text = {0};
    encode(l, &text);
    double began = clock_elapsed();
    err *e = store_replace(l->archive->store, l->key, text.data, text.length);
    if (l->removes && err_is_full(e)) {
        log_and_free(LOG_DEBUG, e);
        return NULL;
    }
    TRY(e);
    TRY(check_in_time(l));
    l->renewed_at = began;
    return NULL;
}

void lease_keep(lease *l, timer *t, task_group *group)
{
    timer_start(t, group, LEASE_RENEWAL_SECONDS, renew, l);
}

err *lease_work_under(lease *l, err *(*work)(void *context, const lease *own), void *context)
{
    task_group group;
    timer renewal = {0};
    group_begin(&group);
    err *e = check_in_time(l);
    lease_keep(l, &renewal, &group);
    group_fail(&group, e ? e : work(context, l));
    timer_stop(&renewal);
    e = group_end(&group, NULL);
    log_and_free(LOG_WARNING, err_wrap(run_shielded(RELEASE_SECONDS, withdraw, l), "give up the lease"));
    lease_free(l);
    return e;
}

err *lease_release(lease *l)
{
    return store_remove_one(l->archive->store, l->key);
}

void lease_free(lease *l)
{
    if (!l)
        return;
    free(l->backup);
    free(l->reads);
    free(l->prefix);
    free(l->key);
    free(l);
}
