#include "wal/receive/fence.h"

#include "base/log.h"

/* All terms are read this often, since checking only the next number would never get past a deleted term. */
#define SECONDS_BETWEEN_READINGS 60

/* `is_closed` is set before `last_term`, so a thread that sees the new number also sees its verdict. */
static err *read_terms(primary_fence *f, uint64_t at_least)
{
    AUTO_TERM_BOOK term_book book = {0};
    TRY(term_book_load(f->archive, &book));
    if (term_book_last_number(&book) < at_least)
        return err_new(ERR_TRANSIENT, "the store does not list its newest term yet");
    err *replaced = term_book_check_not_replaced(&book, f->timeline);
    if (!replaced && f->is_closed)
        log_info("timeline %u is the cluster's again, so its commits are acknowledged", f->timeline);
    log_level level = f->is_closed ? LOG_DEBUG : LOG_ERROR;
    f->is_closed = replaced != NULL;
    f->read_at = clock_elapsed();
    f->last_term = term_book_last_number(&book);
    log_and_free(level, err_wrap(replaced, "storing this server's WAL, but acknowledging no more commits"));
    return NULL;
}

err *primary_fence_begin(archive *a, timeline_id timeline, primary_fence *out)
{
    *out = (primary_fence){.archive = a, .timeline = timeline, .reading = PTHREAD_MUTEX_INITIALIZER};
    return read_terms(out, 0);
}

err *primary_fence_check(primary_fence *f)
{
    uint64_t next = f->last_term + 1;
    bool exists = false;
    TRY(term_exists(f->archive, next, &exists));
    if (!exists && clock_elapsed() < f->read_at + SECONDS_BETWEEN_READINGS)
        return NULL;
    pthread_mutex_lock(&f->reading);
    bool is_due = exists ? f->last_term < next : clock_elapsed() >= f->read_at + SECONDS_BETWEEN_READINGS;
    err *e = is_due ? read_terms(f, exists ? next : 0) : NULL;
    pthread_mutex_unlock(&f->reading);
    return e;
}
