/*
 * Decides how long a member of a united archive is waited for.
 *
 * Each member has two handles. The quick one gives up after seconds, and the member is then silent: nobody
 * asks it for OUTAGE_SECONDS, in this process or in the others of this host. The patient one waits as long as
 * the settings say. It is used for a member whose answer is insisted on, and for the last that is left, so
 * that having mirrors never makes a read give up sooner.
 */
#include "archive/united_members.h"

#include <math.h>

#include "archive/outages.h"
#include "base/log.h"
#include "base/text.h"
#include "storage/union.h"

united *united_of(const archive *a)
{
    return store_union_context(a->main->store);
}

archive *member_branch(united *u, member_handle *handle, const char *branch)
{
    archive *found = branch ? NULL : handle->main;
    pthread_mutex_lock(&u->lock);
    VEC_EACH (opened, &handle->branches)
        found = text_equal((*opened)->branch_name, branch) ? *opened : found;
    if (!found) {
        found = archive_open_branch(handle->main, branch);
        VEC_PUSH(&handle->branches, found);
    }
    pthread_mutex_unlock(&u->lock);
    return found;
}

static void close_branches(member_handle *handle)
{
    VEC_EACH (branch, &handle->branches)
        archive_close(*branch);
    VEC_FREE(&handle->branches);
}

void united_free(united *u)
{
    for (member *m = u->members; m < u->members + u->count; m++) {
        close_branches(&m->patient);
        close_branches(&m->quick);
        archive_close(m->quick.main);
        err_free(m->failure);
        strings_free(&m->shared_branches);
    }
    VEC_EACH (place, &u->places)
        free(place->sentinel);
    VEC_FREE(&u->places);
    free(u);
}

bool failure_is_outage(const err *e)
{
    return err_is(e, ERR_TRANSIENT) || err_is(e, ERR_SYSTEM) || err_is(e, ERR_DENIED) ||
           err_is(e, ERR_INVALID);
}

/* These four need the lock. */
static bool is_silent(const member *m)
{
    return clock_elapsed() < m->silent_until;
}

static bool is_last(const united *u, const member *m)
{
    for (const member *other = u->members; other < u->members + u->count; other++)
        if (other != m && (!is_silent(other) || other->is_hearsay))
            return false;
    return true;
}

static void forget_hearsay(united *u)
{
    for (member *m = u->members; m < u->members + u->count; m++) {
        m->silent_until = m->is_hearsay ? 0 : m->silent_until;
        m->is_hearsay = false;
    }
}

static void keep_one_speaking(united *u)
{
    for (const member *m = u->members; m < u->members + u->count; m++)
        if (!is_silent(m))
            return;
    forget_hearsay(u);
}

void members_forget_hearsay(united *u)
{
    pthread_mutex_lock(&u->lock);
    forget_hearsay(u);
    pthread_mutex_unlock(&u->lock);
}

void member_note_hearsay(united *u, member *m)
{
    pthread_mutex_lock(&u->lock);
    err_free(m->failure);
    m->failure = err_new(ERR_TRANSIENT, "it failed less than %d s ago", OUTAGE_SECONDS);
    m->silent_until = clock_elapsed() + OUTAGE_SECONDS;
    m->is_hearsay = true;
    keep_one_speaking(u);
    pthread_mutex_unlock(&u->lock);
}

err *member_silence(united *u, member *m)
{
    pthread_mutex_lock(&u->lock);
    err *e = is_silent(m) ? err_new(ERR_TRANSIENT, "%s", err_message(m->failure)) : NULL;
    pthread_mutex_unlock(&u->lock);
    return e;
}

bool member_fall_silent(united *u, member *m, err *e)
{
    pthread_mutex_lock(&u->lock);
    bool falls = !is_last(u, m), is_news = falls && !is_silent(m);
    if (is_news) {
        err_free(m->failure);
        m->failure = err_new(ERR_TRANSIENT, "%s", err_message(e));
        m->silent_until = m->patient.main ? clock_elapsed() + OUTAGE_SECONDS : INFINITY;
        m->is_hearsay = false;
        keep_one_speaking(u);
    }
    pthread_mutex_unlock(&u->lock);
    /* A refusal may be of this process's credentials only. */
    if (is_news && m->patient.main && err_is(e, ERR_TRANSIENT) && !archive_is_down(m->patient.main))
        archive_note_outage(m->patient.main);
    if (is_news)
        log_line(m->is_excused ? LOG_DEBUG : LOG_WARNING, "the archive %s does not answer: %s", m->name,
                 err_message(e));
    err_free(e);
    return falls;
}

void member_note_answer(united *u, member *m)
{
    pthread_mutex_lock(&u->lock);
    m->silent_until = 0;
    pthread_mutex_unlock(&u->lock);
}

err *member_refusal(const united *u, const member *m, err *e)
{
    if (!failure_is_outage(e))
        return e;
    err *refusal = err_new(err_is(e, ERR_TRANSIENT) ? ERR_TRANSIENT : ERR_SYSTEM,
                           "the archive %s (%s) may hold what the others lack, and does not answer: %s",
                           m->name, m->place, err_message(e));
    err_free(e);
    if (u->scope == UNITE_SPREAD)
        return err_hint(refusal, "run this again once every failover storage can be reached");
    return err_hint(refusal,
                    "if it will not be back in time, --without-archive %s goes on with the others; commits "
                    "that only it holds are then left out%s",
                    m->name, m == u->members ? ", and nobody can ask whether the last primary is alive" : "");
}

err *member_ask(united *u, member *m, const char *branch, member_call call, void *argument, bool *answered)
{
    *answered = false;
    bool is_needed = u->insists && !m->is_excused;
    if (!m->patient.main)
        return is_needed ? member_refusal(u, m, member_silence(u, m)) : NULL;
    pthread_mutex_lock(&u->lock);
    bool passes = !is_needed && is_silent(m), is_patient = is_needed || is_last(u, m);
    pthread_mutex_unlock(&u->lock);
    if (passes)
        return NULL;
    err *e = call(member_branch(u, is_patient || !m->quick.main ? &m->patient : &m->quick, branch), argument);
    if (failure_is_outage(e) && !is_patient) {
        if (member_fall_silent(u, m, e))
            return NULL;
        e = call(member_branch(u, &m->patient, branch), argument);
    }
    *answered = !failure_is_outage(e);
    return is_needed ? member_refusal(u, m, e) : e;
}

typedef struct {
    const char *name;
    instant created; /* 0 if there is no such branch */
} branch_identity;

static err *identify_branch(archive *main, void *argument)
{
    branch_identity *identity = argument;
    branch_record record;
    err *e = branch_record_get(main->store, identity->name, &record);
    identity->created = e ? 0 : record.created;
    branch_record_free(&record);
    return err_ignore(ERR_NOT_FOUND, e);
}

/* A mirror that was down when a branch was deleted and made anew still has the old one's WAL. */
err *member_shares_branch(united *u, member *m, const char *branch, bool *shares)
{
    pthread_mutex_lock(&u->lock);
    *shares = !branch || m == u->members || strings_contain(&m->shared_branches, branch);
    pthread_mutex_unlock(&u->lock);
    if (*shares)
        return NULL;
    branch_identity wanted = {branch}, own = {branch};
    TRY(member_ask(u, m, NULL, identify_branch, &own, &(bool){false}));
    TRY(own.created ? identify_branch(u->main, &wanted) : NULL);
    *shares = own.created && own.created == wanted.created;
    pthread_mutex_lock(&u->lock);
    if (*shares)
        strings_add(&m->shared_branches, str_copy(branch));
    pthread_mutex_unlock(&u->lock);
    return NULL;
}
