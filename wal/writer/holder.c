#include "wal/writer/holder.h"

#include "archive/marker.h"
#include "archive/wal_objects.h"
#include "base/log.h"
#include "base/text.h"

/* After so many looks for a question, it also checks that nobody has removed or overwritten its presence. */
#define LOOKS_PER_PRESENCE_CHECK 32
/* A missing permission is not mended in seconds. */
#define SECONDS_AFTER_REFUSAL 30
#define SECONDS_AFTER_FAILURE 0.5
#define GIVING_UP_SECONDS 5

static bool needs_term(const holder *h, const term_book *book, bool is_new)
{
    const term *own = term_book_find(book, h->primary.timeline);
    if (is_new)
        return !own || h->beside || !server_place_equal(&own->server, &h->primary.server);
    /* A receiver does not know when its server was promoted, and the server's own host does. */
    if (own && own == VEC_LAST(&book->terms) && !own->began && h->promoted_at)
        return true;
    VEC_EACH (t, &book->terms)
        if (t->newest >= h->primary.timeline)
            return false;
    return true;
}

static err *try_noting_term(const holder *h, bool is_watched, bool is_new)
{
    AUTO_TERM_BOOK term_book book = {0};
    TRY(term_book_load(h->archive, &book));
    if (!needs_term(h, &book, is_new))
        return NULL;
    return term_take(h->archive, &(term){.number = term_book_last_number(&book) + 1,
                                         .origin = TERM_OBSERVED,
                                         .timeline = h->primary.timeline,
                                         .server = h->primary.server,
                                         .beside = h->beside,
                                         .is_watched = is_watched,
                                         .began = h->promoted_at});
}

err *holder_note_term(const holder *h, bool is_watched, bool is_new)
{
    for (;;) {
        err *e = try_noting_term(h, is_watched, is_new);
        if (!err_is(e, ERR_CONFLICT))
            return err_wrap(e, "note the term of timeline %u", h->primary.timeline);
        err_free(e);
        TRY(cancel_sleep(SECONDS_AFTER_FAILURE / 10));
    }
}

/* A timeline that never reaches the archive is a copy's, and has no term there. */
static err *note_term_once_archived(holder *h)
{
    bool is_archived = h->primary.timeline == 1;
    if (!is_archived)
        TRY(wal_object_exists(h->archive, history_name(h->primary.timeline).text, &is_archived));
    TRY(is_archived ? holder_note_term(h, true, false) : NULL);
    h->has_term = is_archived;
    return NULL;
}

/* Reads the archive's marker first, so that nothing is written if the archive or the branch has gone. */
static err *write_presence(holder *h, bool is_running)
{
    cluster_identity owner;
    TRY(archive_owner(h->archive, &owner));
    /* What an earlier watcher, or one beside a receiver, has reported still holds. */
    presence stored;
    err *e = presence_read(h->archive, h->primary.timeline, &stored);
    bool is_anothers = stored.server.data_directory && h->primary.server.data_directory &&
                       !server_place_equal(&stored.server, &h->primary.server);
    server_place_free(&stored.server);
    TRY(e);
    /* What was read of the marker may be some seconds old, and the disk unmounted since. */
    bool is_there = stored.nonce || !h->primary.nonce;
    TRY(is_there ? NULL : store_exists(archive_store(archive_main(h->archive)), MARKER_KEY, &is_there));
    if (!is_there)
        return archive_vanished(h->archive);
    h->primary.is_shared |= stored.is_shared || (stored.is_running && is_anothers);
    h->primary.archived_until = MAX(h->primary.archived_until, stored.archived_until);
    h->primary.is_running = is_running;
    return presence_write(h->archive, &h->primary);
}

static err *check_own_presence(holder *h)
{
    presence stored;
    err *e = presence_read(h->archive, h->primary.timeline, &stored);
    server_place_free(&stored.server);
    if (!e && !stored.is_running)
        h->is_present = h->has_term = false;
    return e;
}

static err *look_for_question(holder *h)
{
    uint64_t question = 0;
    bool checks_presence = ++h->looks % LOOKS_PER_PRESENCE_CHECK == 0;
    TRY(checks_presence ? check_own_presence(h) : NULL);
    TRY(question_read(h->archive, &question));
    bool answers = !h->is_present || question != h->answered;
    if (answers) {
        TRY(h->prove_alive ? h->prove_alive(h->context) : NULL);
        TRY(write_presence(h, true));
    }
    if (!h->has_term && (answers || checks_presence))
        TRY(note_term_once_archived(h));
    h->is_present = true;
    h->answered = question;
    return NULL;
}

static err *keep_looking(void *argument)
{
    holder *h = argument;
    AUTO_FREE char *last_failure = NULL;
    while (!cancel_requested()) {
        double began = clock_elapsed();
        log_and_free(LOG_DEBUG, h->tend ? h->tend(h->context) : NULL);
        err *e = err_ignore(ERR_CANCELLED, look_for_question(h));
        double period = !e                                           ? LOOK_SECONDS
                        : err_is(e, ERR_TRANSIENT)                   ? SECONDS_AFTER_FAILURE
                        : err_is(e, ERR_DENIED) && !h->primary.nonce ? SECONDS_AFTER_REFUSAL
                                                                     : LOOK_SECONDS;
        bool repeats = e && text_equal(last_failure, err_message(e));
        str_replace(&last_failure, e ? str_copy(err_message(e)) : NULL);
        log_and_free(repeats ? LOG_DEBUG : LOG_WARNING,
                     err_wrap(e, "a restore elsewhere cannot learn that this primary is alive"));
        err_free(cancel_sleep(began + period - clock_elapsed()));
    }
    return NULL;
}

err *holder_during(holder *h, task_function work, void *argument)
{
    task_group group;
    pool *thread = pool_new(1, 0);
    group_begin(&group);
    pool_submit(thread, &group, keep_looking, h);
    err *e = work(argument);
    err_free(group_end(&group, err_new(ERR_CANCELLED, "the work is over")));
    pool_free(thread);
    return e;
}

static err *write_stopped(void *h)
{
    return write_presence(h, false);
}

err *holder_give_up(holder *h)
{
    return run_shielded(GIVING_UP_SECONDS, write_stopped, h);
}
