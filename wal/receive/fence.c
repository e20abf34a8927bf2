#include "wal/receive/fence.h"

#include "base/log.h"

/* All terms are read this often, since checking only the next number would never get past a deleted term. */
#define SECONDS_BETWEEN_READINGS 60

void primary_fence_reset(primary_fence *f, timeline_id timeline)
{
    primary_fence_free(f);
    *f = (primary_fence){.timeline = timeline, .lock = PTHREAD_MUTEX_INITIALIZER};
}

void primary_fence_free(primary_fence *f)
{
    VEC_EACH (view, &f->views)
        free(*view);
    VEC_FREE(&f->views);
}

static fence_view *view_of(primary_fence *f, archive *a)
{
    fence_view *found = NULL;
    pthread_mutex_lock(&f->lock);
    VEC_EACH (view, &f->views)
        found = (*view)->archive == a ? *view : found;
    if (!found) {
        found = NEW(fence_view);
        *found = (fence_view){a, .reading = PTHREAD_MUTEX_INITIALIZER};
        VEC_PUSH(&f->views, found);
    }
    pthread_mutex_unlock(&f->lock);
    return found;
}

/* The archive that has the latest deliberate term decides, since the others may lag. Returns the old verdict.
 */
static bool take_verdict(primary_fence *f, fence_view *view, const term_book *book, bool closes)
{
    pthread_mutex_lock(&f->lock);
    view->closes = closes;
    view->deciding_term = 0;
    VEC_EACH (t, &book->terms)
        view->deciding_term = t->origin > TERM_OBSERVED ? t->number : view->deciding_term;
    const fence_view *deciding = view;
    VEC_EACH (other, &f->views)
        if ((*other)->deciding_term > deciding->deciding_term ||
            ((*other)->deciding_term == deciding->deciding_term && (*other)->closes))
            deciding = *other;
    bool was_closed = atomic_exchange(&f->is_closed, deciding->closes);
    pthread_mutex_unlock(&f->lock);
    return was_closed;
}

/* `is_closed` is set before the rest, so a thread that sees the new number also sees its verdict. */
static err *read_terms(primary_fence *f, fence_view *view, uint64_t at_least, size_t listed)
{
    AUTO_TERM_BOOK term_book book = {0};
    TRY(term_book_load(view->archive, &book));
    if (term_book_last_number(&book) < at_least)
        return err_new(ERR_TRANSIENT, "the store does not list its newest term yet");
    err *replaced = term_book_check_not_replaced(&book, f->timeline);
    bool was_closed = take_verdict(f, view, &book, replaced != NULL);
    if (was_closed && !f->is_closed)
        log_info("timeline %u is the cluster's again, so its commits are acknowledged", f->timeline);
    view->read_at = clock_elapsed();
    view->last_term = term_book_last_number(&book);
    view->listed = listed;
    log_and_free(f->is_closed && !was_closed ? LOG_ERROR : LOG_DEBUG,
                 err_wrap(replaced, "storing this server's WAL, but acknowledging no more commits"));
    return NULL;
}

static err *count_terms(archive *a, size_t *count)
{
    AUTO_LISTING store_listing listing = {0};
    TRY(store_list(archive_store(a), &(store_query){.prefix = TERMS_FOLDER}, &listing));
    VEC_EACH (object, &listing)
        *count += term_key_is_lasting(object->key);
    return NULL;
}

static bool is_due(const fence_view *view, uint64_t at_least, size_t listed)
{
    return !view->read_at || clock_elapsed() >= view->read_at + SECONDS_BETWEEN_READINGS ||
           view->last_term < at_least || view->listed != listed;
}

/*
 * A mirror may have missed a term, so the next one there need not have the next number, and it is listed. A
 * directory's listing can come from a cache, so there the next number is looked up as well.
 */
err *primary_fence_check(primary_fence *f, archive *a)
{
    fence_view *view = view_of(f, a);
    bool is_first = archive_first(a) == a, exists = false;
    uint64_t next = view->last_term + 1;
    size_t listed = 0;
    if (view->read_at && (is_first || archive_directory(a)))
        TRY(term_exists(a, next, &exists));
    TRY(is_first ? NULL : count_terms(a, &listed));
    uint64_t at_least = exists ? next : 0;
    if (!is_due(view, at_least, listed))
        return NULL;
    pthread_mutex_lock(&view->reading);
    err *e = is_due(view, at_least, listed) ? read_terms(f, view, at_least, listed) : NULL;
    pthread_mutex_unlock(&view->reading);
    return e;
}
