/*
 * The condition `fill`. It fails if queries cannot get their pages or the server cannot start, and warns of
 * what only delays the end of the fill or endangers its backup.
 */
#include "upkeep/health/fill.h"

#include <string.h>

#include "backup/catalog/permanence.h"
#include "base/file.h"
#include "base/text.h"
#include "fillmap/names.h"
#include "postgres/postmaster.h"
#include "upkeep/health/examination.h"

/* A request that is repeated, or a filler that is started again, takes less. */
#define STALLED_AFTER_SECONDS 60
/* A directory in use renews its hold daily. */
#define FORGOTTEN_AFTER_SECONDS (30 * 24 * 3600)

/* A start writes its command line to this file before it fails. */
static bool was_started_without_library(const fill_view *fill)
{
    AUTO_FREE char *path = path_join(fill->directory, "postmaster.opts");
    AUTO_BUF buf command = {0};
    err_free(file_read_all(path, &command));
    const char *text = buf_text(&command);
    return !fill->server_runs && !strstr(text, FILL_LIBRARY) &&
           (strstr(text, "shared_preload_libraries=") || strstr(text, "shared-preload-libraries="));
}

static err *check_library(const fill_view *fill, const char *word)
{
    if (!fill->status.lacks_library && !was_started_without_library(fill))
        return NULL;
    bool is_configured = fill->status.lacks_library;
    return err_hint(err_new(ERR_CONFLICT,
                            "%s leaves " FILL_LIBRARY " out of shared_preload_libraries%s, so a start fails, "
                            "perhaps with a PANIC about \"" FILL_SERVER_GUARD "\"",
                            is_configured ? "the configuration" : "the server's command line",
                            is_configured ? ", or names one that is gone" : ""),
                    "run `wal-c fill %s`, after which it needs no library; %s; do not remove that folder",
                    word,
                    is_configured ? "if the server is stopped, that also puts the library back at once"
                                  : "or put the library back");
}

static err *check_progress(const fill_view *fill, const char *word)
{
    const fill_status *status = &fill->status;
    if (*status->problem)
        return err_hint(
            err_new(ERR_TRANSIENT, "pages cannot be fetched, so queries wait for them: %s", status->problem),
            "mend that, and the fill goes on by itself; its log is \"%s/" FILL_LOG_FILE "\"",
            fill->directory);
    if (fill->server_runs && !status->has_filler)
        return err_hint(err_new(ERR_TRANSIENT, "no filler runs, so queries wait for missing pages"),
                        "run `wal-c fill %s`; the server's log says why it could not start one", word);
    if (status->has_filler && !status->is_thin && status->missing_bytes > 0 &&
        status->idle_seconds > STALLED_AFTER_SECONDS)
        return err_hint(err_new(ERR_TRANSIENT, "the fill has made no progress for %s",
                                format_duration(status->idle_seconds).text),
                        "read \"%s/" FILL_LOG_FILE "\"", fill->directory);
    return NULL;
}

static void judge(const fill_view *fill, conditions *all)
{
    const fill_status *status = &fill->status;
    AUTO_FREE char *word = text_shell_word(fill->directory);
    if (status->is_copy)
        condition_fail(
            all, CONDITION_FILL,
            err_hint(err_new(ERR_CONFLICT, "the server cannot start: %s", status->problem),
                     "if its server was running, remove this copy, and make the original whole first"));
    else if (status->problem_is_permanent)
        condition_fail(all, CONDITION_FILL,
                       err_hint(err_new(ERR_CORRUPT, "the fill cannot finish: %s", status->problem),
                                "if backup %s has lost objects, put them back from a copy; or restore anew, "
                                "once this server's WAL is archived",
                                status->backup.text));
    condition_fail(all, CONDITION_FILL, check_library(fill, word));
    bool has_lasted = status->idle_seconds > STALLED_AFTER_SECONDS;
    (has_lasted ? condition_fail : condition_warn)(all, CONDITION_FILL, check_progress(fill, word));
    if (!status->is_thin && !status->has_filler && !fill->server_runs)
        condition_warn(all, CONDITION_FILL,
                       err_hint(err_new(ERR_TRANSIENT, "the fill has paused, since the server is stopped"),
                                "start the server, or run `wal-c fill %s`", word));
    condition_ok(all, CONDITION_FILL, "%s lacks %s of %s",
                 status->is_thin ? "the thin copy" : "the instant restore still",
                 format_size(status->missing_bytes).text, format_size(status->bytes).text);
}

void fill_view_judge(const char *data_directory, fill_view *out, conditions *all)
{
    *out = (fill_view){data_directory};
    if (!data_directory || !directory_is_unfinished(data_directory))
        return;
    err *e = fill_status_read(data_directory, &out->status);
    /* The fill may have ended in this very moment. */
    out->is_unfinished = !e || directory_is_unfinished(data_directory);
    out->is_known = !e;
    out->server_runs = server_is_running(data_directory);
    if (out->is_known)
        judge(out, all);
    AUTO_FREE char *word = text_shell_word(data_directory);
    condition_warn(
        all, CONDITION_FILL,
        err_hint(err_wrap(err_ignore_if(!out->is_unfinished, e), "the fill's state cannot be read"),
                 "run `wal-c fill %s` as the server's user", word));
}

/* NULL if the backup is not in this archive's model. */
static const backup_info *held_backup(const archive_status *status, const fill_hold *held)
{
    VEC_EACH (backup, &status->model.backups)
        if (text_equal(backup->name, held->backup) &&
            text_equal(archive_branch_name(backup->home), held->home))
            return backup;
    return NULL;
}

static err *check_hold(const examination *x, const fill_hold *held)
{
    const lineage *model = &x->status->model;
    const backup_info *backup = held_backup(x->status, held);
    AUTO_FREE char *holder = fill_hold_describe(held);
    if (!held->backup)
        return err_new(ERR_CORRUPT, "hold %s is damaged, so no backup expires",
                       fill_hold_name(held->id).text);
    if (backup ? !catalog_chain_is_whole(&model->backups, backup)
               : text_equal(held->home, archive_branch_name(model->archive)))
        return err_new(ERR_NOT_FOUND, "%s needs backup %s, which is gone or lacks its parent", holder,
                       held->backup);
    if (examination_age(x, held->last_seen) > FORGOTTEN_AFTER_SECONDS)
        return err_new(ERR_CONFLICT, "%s keeps backup %s, and was last seen %s", holder, held->backup,
                       format_instant_as(held->last_seen, "on %F").text);
    return NULL;
}

/* The directory may read from another archive than the one that is judged. */
static err *check_protected(const examination *x)
{
    const fill_view *fill = &x->health->fill;
    const backup_info *backup =
        fill->is_known ? catalog_find(&x->status->model.backups, fill->status.backup.text) : NULL;
    bool is_permanent = false;
    if (!backup || fill->status.missing_bytes == 0)
        return NULL;
    VEC_EACH (held, &x->status->holds)
        if (held->id == fill->status.hold_id)
            return NULL;
    if (err_succeeded(backup_is_permanent(backup->home, backup->name, &is_permanent)) && is_permanent)
        return NULL;
    AUTO_FREE char *word = text_shell_word(fill->directory);
    return err_hint(err_new(ERR_NOT_FOUND,
                            "the directory has no hold, so an expiry could delete its backup, %s",
                            fill->status.backup.text),
                    "run `wal-c fill %s`, or `wal-c backup-mark %s`", word, backup->name);
}

void examine_fill(const examination *x)
{
    fill_view_judge(x->request->server.data_directory, &x->health->fill, x->all);
    condition_warn(x->all, CONDITION_FILL, check_protected(x));
    VEC_EACH (held, &x->status->holds)
        condition_warn(x->all, CONDITION_FILL, fill_hold_advise(check_hold(x, held), held));
    x->health->holds = x->status->holds.count;
}
