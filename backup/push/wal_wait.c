#include "backup/push/wal_wait.h"

#include "archive/wal_objects.h"
#include "backup/push/own_wal.h"
#include "base/file.h"
#include "base/log.h"
#include "base/text.h"

#define SLOWEST_POLL_SECONDS 1.0
#define NOTICE_SECONDS 5
/* How long a segment that the server counts as archived may take to show. */
#define GRACE_SECONDS 3

typedef struct {
    const wal_wait *wait;
    lsn next, until;
    char *archived_count;
    double progressed_at, handed_over_at;
    bool has_tried_tails;
} waiter;

static label next_name(const waiter *w)
{
    uint32_t size = w->wait->segment_size;
    return segment_name(history_segment_owner(w->wait->history, w->next, size), w->next, size);
}

static bool sees_pg_wal(const waiter *w)
{
    return w->wait->data_directory || w->wait->distant_files;
}

/*
 * If we cannot find out, the file counts as present. That can make the wait fail, but never succeed wrongly.
 */
static bool in_pg_wal(const waiter *w, const char *folder, const char *suffix)
{
    AUTO_FREE char *path = str_format("pg_wal/%s%s%s", folder, next_name(w).text, suffix);
    if (w->wait->data_directory) {
        str_replace(&path, path_join(w->wait->data_directory, path));
        return file_exists(path);
    }
    source_entry entry = {.path = path};
    source_file *file = NULL;
    err *e = source_open(w->wait->distant_files, &entry, &file);
    bool absent = err_is(e, ERR_NOT_FOUND);
    if (!e)
        source_close(file);
    log_and_free(LOG_WARNING, err_ignore(ERR_NOT_FOUND, err_ignore(ERR_CANCELLED, e)));
    return !absent;
}

/*
 * A name in the archive proves nothing until the server's hook has compared the bytes: a server that was
 * rolled back to a disk snapshot writes other WAL under names that are taken.
 */
static bool awaits_archiver(const waiter *w)
{
    return sees_pg_wal(w) && !w->wait->is_standby && in_pg_wal(w, "archive_status/", ".ready");
}

static err *advance(waiter *w)
{
    for (lsn before = LSN_NEVER; before != w->next && w->next < w->until && !awaits_archiver(w);) {
        before = w->next;
        AUTO_WAL_OBJECTS wal_objects present = {0};
        size_t wanted = divide_up(w->until - w->next, w->wait->segment_size);
        TRY(wal_objects_list(w->wait->archive, next_name(w).text, MIN(wanted + 8, 1000), &present));
        VEC_EACH (object, &present) {
            if (!text_equal(object->text.text, next_name(w).text) || awaits_archiver(w))
                continue;
            w->next += w->wait->segment_size;
            w->progressed_at = clock_elapsed();
            w->handed_over_at = 0;
        }
    }
    return NULL;
}

/* A receiver that is behind stores a segment long after archive_command = 'true' has passed it. */
static bool awaits_receiver(const waiter *w)
{
    AUTO_FREE char *found = NULL;
    if (w->wait->server)
        err_free(
            session_value(w->wait->server,
                          "SELECT 1 FROM pg_replication_slots JOIN pg_stat_replication ON pid = active_pid "
                          "WHERE application_name = 'wal_c' AND restart_lsn < $1",
                          format_lsn(w->next + w->wait->segment_size).text, &found));
    return found != NULL;
}

/* Whether the server is done with the segment, wherever it may have sent it. */
static bool handed_over(const waiter *w)
{
    if (!sees_pg_wal(w) || w->wait->is_standby)
        return false;
    return (in_pg_wal(w, "archive_status/", ".done") || !in_pg_wal(w, "", "")) && !awaits_receiver(w);
}

/* Working through older segments is progress too. */
static void note_backlog_progress(waiter *w)
{
    AUTO_FREE char *count = NULL;
    if (!w->wait->server || !sees_pg_wal(w) || !in_pg_wal(w, "archive_status/", ".ready"))
        return;
    err_free(session_value(w->wait->server, "SELECT archived_count FROM pg_stat_archiver", NULL, &count));
    if (w->archived_count && count && !text_equal(count, w->archived_count))
        w->progressed_at = clock_elapsed();
    str_replace(&w->archived_count, str_copy(count));
}

static const char *standby_advice(const waiter *w)
{
    return w->wait->is_standby
               ? "; a standby cannot finish a segment, so run SELECT pg_switch_wal() on its primary"
               : "";
}

/* Only a standby's last segment can be open. If this fails, the archiver may still bring it. */
static bool brings_open_segment(waiter *w)
{
    const wal_wait *wait = w->wait;
    if (!wait->is_standby || w->has_tried_tails || w->next + wait->segment_size < w->until)
        return false;
    w->has_tried_tails = true;
    bool is_stored = false;
    timeline_id timeline = history_segment_owner(wait->history, w->next, wait->segment_size);
    err *e = wait->data_directory
                 ? own_wal_copy_open_segment(wait->archive, wait->data_directory, timeline, w->next,
                                             wait->segment_size, w->until, &is_stored)
                 : own_wal_stream_open_segment(wait->archive, wait->server ? wait->server : wait->walsender,
                                               timeline, w->next, &is_stored);
    log_and_free(LOG_WARNING, err_wrap(err_ignore(ERR_CANCELLED, e), "store the unfinished segment %s",
                                       next_name(w).text));
    return is_stored;
}

static err *explain(const waiter *w, double waited)
{
    const char *location = archive_location(w->wait->archive);
    if (w->handed_over_at > 0)
        return err_hint(err_new(ERR_INVALID,
                                "the server reports WAL segment %s as archived, but it is not in %s",
                                next_name(w).text, location),
                        "archive_command does nothing or writes to another archive; `wal-c init` sets it");
    AUTO_FREE char *failure = NULL;
    if (w->wait->server)
        err_free(session_value(w->wait->server,
                               "SELECT last_failed_wal FROM pg_stat_archiver "
                               "WHERE last_failed_time > coalesce(last_archived_time, '-infinity')",
                               NULL, &failure));
    err *e = err_new(ERR_TRANSIENT, "WAL segment %s did not reach %s within %s", next_name(w).text, location,
                     format_duration(waited).text);
    if (failure)
        return err_hint(e, "archive_command is failing on %s; the server's log says why", failure);
    return err_hint(e, "check that archive_command writes to this archive, or raise %s%s",
                    waited == w->wait->limit ? "--stop-backup-timeout" : "--wal-timeout", standby_advice(w));
}

static err *poll_until_done(waiter *w)
{
    double started = clock_elapsed(), noticed = 0;
    for (;;) {
        TRY(advance(w));
        if (w->next >= w->until || brings_open_segment(w))
            return NULL;
        double now = clock_elapsed();
        if (w->handed_over_at == 0 && handed_over(w))
            w->handed_over_at = now;
        if (now - started > SLOWEST_POLL_SECONDS)
            note_backlog_progress(w);
        if (now - w->progressed_at > w->wait->timeout ||
            (w->handed_over_at > 0 && now - w->handed_over_at > GRACE_SECONDS))
            return explain(w, w->wait->timeout);
        if (w->wait->limit > 0 && now - started > w->wait->limit)
            return explain(w, w->wait->limit);
        if (now - started > NOTICE_SECONDS && (noticed == 0 || now - noticed > 60)) {
            log_info("waiting for WAL segment %s to be archived%s", next_name(w).text, standby_advice(w));
            noticed = now;
        }
        TRY(cancel_sleep(CLAMP((now - started) / 8, 0.005, SLOWEST_POLL_SECONDS)));
    }
}

err *wal_wait_for(const wal_wait *wait, lsn from, lsn until)
{
    waiter w = {.wait = wait,
                .next = segment_start(from, wait->segment_size),
                .until = until,
                .progressed_at = clock_elapsed()};
    err *e = poll_until_done(&w);
    free(w.archived_count);
    return e;
}
