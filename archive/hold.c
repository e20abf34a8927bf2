#include "archive/hold.h"

#include <inttypes.h>

#include "archive/state.h"
#include "base/hash.h"
#include "base/log.h"

/* Several renewals can fail before it runs out. */
#define RENEWAL_SECONDS 120
/* A store that takes no writes must not keep a finished restore waiting. */
#define RELEASE_SECONDS 2

struct hold {
    archive *archive, *home;
    leased_job job;
    pthread_t thread;
    bool is_spare, may_be_stored;

    pthread_mutex_t lock; /* guards the rest */
    pthread_cond_t changed;
    bool is_over;
    task_group *writing; /* while a write is under way */
};

static archive *next_holder(const hold *h, const archive *a)
{
    return a == h->home ? NULL : a->parent;
}

static err *put(hold *h)
{
    AUTO_BUF buf text = {0};
    lease_record_encode(&h->job, LEASE_SECONDS, &text);
    for (archive *a = h->archive; a; a = next_holder(h, a)) {
        err *e = store_replace(a->store, h->job.key, text.data, text.length);
        h->may_be_stored |= !err_is(e, ERR_DENIED);
        TRY(e);
    }
    return NULL;
}

static err *release(void *argument)
{
    const hold *h = argument;
    for (archive *a = h->archive; a && h->may_be_stored; a = next_holder(h, a))
        TRY(store_remove_one(a->store, h->job.key));
    return NULL;
}

/* Call with the lock held; it is released during the write, which `hold_let_go` can cancel. */
static err *put_unless_over(hold *h)
{
    task_group group;
    group_begin(&group);
    h->writing = &group;
    pthread_mutex_unlock(&h->lock);
    err *e = put(h);
    pthread_mutex_lock(&h->lock);
    h->writing = NULL;
    err_free(group_end(&group, NULL));
    return err_ignore(ERR_CANCELLED, e);
}

static void *keep(void *argument)
{
    hold *h = argument;
    log_level level = h->is_spare ? LOG_DEBUG : LOG_INFO;
    pthread_mutex_lock(&h->lock);
    for (double due = 0; !h->is_over;) {
        if (clock_elapsed() < due) {
            wait_briefly(&h->changed, &h->lock, due - clock_elapsed());
            continue;
        }
        err *e = put_unless_over(h);
        if (e)
            log_line(level, "going on with no protection from an expiry: %s", err_message(e));
        level = e ? LOG_DEBUG : level;
        err_free(e);
        due = clock_elapsed() + RENEWAL_SECONDS;
    }
    pthread_mutex_unlock(&h->lock);
    log_and_free(LOG_DEBUG, err_wrap(run_shielded(RELEASE_SECONDS, release, h), "give up the hold"));
    return NULL;
}

static void hold_free(hold *h)
{
    free(h->job.backup);
    free(h->job.key);
    free(h);
}

static hold *begin(archive *a, archive *home, const char *name, job_kind kind, bool is_spare)
{
    hold *h = NEW(hold);
    *h = (hold){a,
                home,
                {str_copy(name), .kind = kind},
                .is_spare = is_spare,
                .lock = PTHREAD_MUTEX_INITIALIZER,
                .changed = PTHREAD_COND_INITIALIZER};
    h->job.key = str_format(HOLD_PREFIX "%016" PRIx64 ".json", random64());
    if (pthread_create(&h->thread, NULL, keep, h) == 0)
        return h;
    log_warning("going on with no protection from an expiry: cannot start a thread");
    hold_free(h);
    return NULL;
}

hold *hold_begin(archive *a, archive *home, const char *name, job_kind kind)
{
    return begin(a, home, name, kind, false);
}

hold *hold_begin_spare(archive *a, archive *home, const char *name, job_kind kind)
{
    return begin(a, home, name, kind, true);
}

void hold_let_go(hold *h)
{
    if (!h)
        return;
    pthread_mutex_lock(&h->lock);
    h->is_over = true;
    if (h->writing)
        group_fail(h->writing, err_new(ERR_CANCELLED, "stopped"));
    pthread_cond_signal(&h->changed);
    pthread_mutex_unlock(&h->lock);
}

void hold_end(hold *h)
{
    if (!h)
        return;
    hold_let_go(h);
    pthread_join(h->thread, NULL);
    hold_free(h);
}
