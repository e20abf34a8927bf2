#include <inttypes.h>

#include "backup/catalog/user_data.h"
#include "backup/push/push.h"
#include "base/log.h"
#include "base/statsd.h"
#include "base/text.h"
#include "cmd/cli/command.h"
#include "cmd/cli/output.h"
#include "cmd/settings/wal_g.h"
#include "upkeep/mirror/backup.h"
#include "upkeep/verify/verify.h"

typedef struct {
    backup_request request;
    const char *checkpoint, *incremental;
    const char *user_data;
    bool full, without_files_metadata, validate, implied;
} arguments;

static const option options[] = {
    {"DIR", 0, OPTION_PATH, offsetof(arguments, request.origin.data_directory), .positional = true,
     .help = "the running server's data directory (default: PGDATA if it is that, and otherwise none)"},
    {"incremental", 0, OPTION_CHOICE, offsetof(arguments, incremental), .value = "auto|scan|wal",
     .implied = "auto",
     .help = "store only the pages that changed: found by comparing all, by following the WAL, or by the "
             "cheaper"},
    {"full", 'f', OPTION_SWITCH, offsetof(arguments, full),
     .help = "take a full backup, whatever --delta-max-steps says"},
    {"delta-from-name", 0, OPTION_TEXT, offsetof(arguments, request.wishes.parent_name), .value = "NAME",
     .help = "take an incremental on this backup"},
    {"delta-from-user-data", 0, OPTION_TEXT, offsetof(arguments, request.wishes.parent_user_data),
     .value = "JSON", .help = "take an incremental on the backup that has this user data"},
    {"add-user-data", 0, OPTION_TEXT, offsetof(arguments, user_data), .value = "JSON",
     .help = "a label to store with the backup, by which it can be selected"},
    {"with-wal", 0, OPTION_SWITCH, offsetof(arguments, request.with_wal),
     .help = "stream the WAL that the backup needs, instead of waiting for the server to archive it"},
    {"validate", 0, OPTION_SWITCH, offsetof(arguments, validate),
     .help = "read back the new backup, its WAL, and what of its chain was never read"},
    {"checkpoint", 0, OPTION_CHOICE, offsetof(arguments, checkpoint), .value = "fast|spread",
     .fallback = "fast", .help = "start at once, or spare the server a burst of writes"},
    {"part-size", 0, OPTION_SIZE, offsetof(arguments, request.part_size), .value = "SIZE", .min = MIB,
     .fallback = "1GB",
     .help = "end a tar part after this much, at most 1GB; a backup resumes by whole parts"},
    {"no-resume", 0, OPTION_SWITCH, offsetof(arguments, request.no_resume),
     .help = "keep nothing of an interrupted backup"},
    {"permanent", 0, OPTION_SWITCH, offsetof(arguments, request.permanent), .wal_g_letter = 'p',
     .help = "mark the backup and its chain, so that `expire` and `delete` keep them"},
    {"verify", 'v', OPTION_SWITCH, offsetof(arguments, implied),
     .help = "accepted for WAL-G's sake; page checksums are always verified"},
    {"without-files-metadata", 0, OPTION_SWITCH, offsetof(arguments, without_files_metadata)},
    {"store-all-corrupt", 0, OPTION_SWITCH, offsetof(arguments, implied), .wal_g_letter = 's'},
    {"rating-composer", 0, OPTION_SWITCH, offsetof(arguments, implied), .wal_g_letter = 'r'},
    {"copy-composer", 0, OPTION_SWITCH, offsetof(arguments, implied), .wal_g_letter = 'c'},
    {"database-composer", 0, OPTION_SWITCH, offsetof(arguments, implied), .wal_g_letter = 'b'},
    {0},
};

static void say_result(const invocation *call, const backup_result *result)
{
    const backup_info *backup = &result->backup;
    double seconds = clock_elapsed() - call->started;
    if (call->json)
        say_json(json_pack("{ss sb so so so si so so so so so so so so sf}", "backup_name", backup->name,
                           "unchanged", result->unchanged, "parent", json_text(backup->parent), "method",
                           json_text(result->unchanged ? NULL : backup_method_name(result->method)), "reason",
                           json_text(result->reason), "timeline", backup->timeline, "start_lsn",
                           json_lsn(backup->start), "finish_lsn", json_lsn(backup->finish), "files",
                           json_u64(result->file_count), "size", json_u64(backup->size), "read",
                           json_u64(result->bytes_read), "resumed", json_u64(result->bytes_resumed),
                           "stored_size", json_u64(backup->stored_size), "damaged_pages",
                           json_u64(backup->damaged_pages), "seconds", seconds),
                 0);
    else if (result->unchanged)
        say("Nothing has changed since backup %s, so no new one was taken.", backup->name);
    else if (backup->parent)
        say("Backup %s is complete: %s of %s changed since %s, found by %s, stored as %s, in %s.",
            backup->name, format_size(backup->held_size).text, format_size(backup->size).text, backup->parent,
            backup_method_name(result->method), format_size(backup->stored_size).text,
            format_duration(seconds).text);
    else
        say("Backup %s is complete: %s in %zu files, stored as %s, in %s (%s/s).", backup->name,
            format_size(backup->size).text, result->file_count, format_size(backup->stored_size).text,
            format_duration(seconds).text, format_size((uint64_t)((double)backup->size / seconds)).text);
}

/* What WAL-G's callers and dashboards take from a backup. StackGres reads the name from this line. */
static void report_as_wal_g(archive *a, const backup_result *result)
{
    AUTO_FREE char *folder = str_format(BACKUP_FOLDER "%s", result->backup.name);
    AUTO_LISTING store_listing objects = {0};
    if (result->unchanged)
        return;
    if (called_as_wal_g())
        log_info("Wrote backup with name %s to storage default", result->backup.name);
    if (statsd_is_on())
        log_and_free(LOG_WARNING, store_list(archive_store(a), &(store_query){.prefix = folder}, &objects));
    statsd_count_uploads(objects.count);
}

static err *read_wishes(arguments *given, const settings_values *values)
{
    backup_wishes *wishes = &given->request.wishes;
    /* WAL-G cannot build an incremental without its list of files, so that flag means a full backup. */
    bool full = given->full || given->without_files_metadata;
    bool has_parent = wishes->parent_name || wishes->parent_user_data;
    full |= values->always_full && !given->incremental && !has_parent;
    if (full && (given->incremental || has_parent))
        return err_new(ERR_INVALID, "%s contradicts %s",
                       given->without_files_metadata ? "--without-files-metadata" : "--full",
                       given->incremental         ? "--incremental"
                       : wishes->parent_user_data ? "--delta-from-user-data"
                                                  : "--delta-from-name");
    wishes->method = full ? BACKUP_FULL : backup_method_named(given->incremental);
    if (!full && !has_parent) {
        wishes->parent_name = values->delta_from_name;
        wishes->parent_user_data = values->delta_from_user_data;
    }
    return NULL;
}

static err *run(invocation *call)
{
    arguments *given = call->arguments;
    backup_request *request = &given->request;
    origin_request *from = &request->origin;
    from->likely_directory = call->settings.values.data_directory;
    from->settings_path = call->settings.file;
    from->connection = call->settings.values.connection;
    request->wal_timeout = call->settings.values.wal_timeout;
    request->with_wal_if_unarchived = called_as_wal_g();
    /* The archiver writes to a failover storage only while the first archive is down. */
    const char *target = call->settings.values.target_storage;
    request->with_wal |= target && !text_among(target, (const char *const[]){"default", "all", NULL});
    request->wal_limit = call->settings.values.stop_backup_timeout;
    if (request->wal_limit > 0 && !settings_is_given(&call->settings, "wal-timeout"))
        request->wal_timeout = request->wal_limit;
    if (request->part_size > PART_BYTES)
        return err_new(ERR_INVALID, "--part-size can be at most 1GB");
    request->spread_checkpoint = text_equal(given->checkpoint, "spread");
    AUTO_JSON json_t *user_data = NULL;
    TRY(user_data_parse(given->user_data ? given->user_data : call->settings.values.user_data, &user_data));
    TRY(read_wishes(given, &call->settings.values));
    request->user_data = user_data;

    backup_result result;
    err *e = mirrors_take_backup(call->archive, request, &result);
    if (e)
        statsd_count_failed_upload();
    else
        report_as_wal_g(result.backup.home, &result);
    if (!e && given->validate)
        e = backup_validate(result.backup.home, result.backup.name);
    if (!e)
        say_result(call, &result);
    if (!e && request->permanent && !result.backup.permanent)
        log_warning("backup %s was there already, and has not been made permanent", result.backup.name);
    if (!e && user_data && !json_equal(user_data, result.backup.user_data))
        log_warning("backup %s was there already, and has not been given the user data", result.backup.name);
    if (!e && result.backup.damaged_pages > 0) {
        log_and_free(
            LOG_ERROR,
            err_hint(err_new(ERR_CORRUPT, "the cluster has %" PRIu64 " damaged page(s)",
                             result.backup.damaged_pages),
                     "the backup holds them as they are; keep older backups, which may have them intact"));
        call->exit_code = EXIT_DAMAGED;
    }
    if (!e && result.lock_failure) {
        e = err_wrap(result.lock_failure,
                     "backup %s is complete, but its lock does not hold all that it needs",
                     result.backup.name);
        result.lock_failure = NULL;
    }
    backup_result_free(&result);
    return e;
}

static const char *data_directory(const void *given)
{
    return ((const arguments *)given)->request.origin.data_directory;
}

const command backup_push_command = {
    .name = "backup-push",
    .group = "Back up",
    .summary = "take a full or incremental backup of a running server",
    .details = "Backs up a primary or a standby, and returns once the backup and the WAL it needs are in the "
               "archive. Without a directory it reads the files through connections to the server, from any "
               "host. After an interruption, run it again: parts that still equal the files are kept. Exits "
               "with 3 if the backup is complete but the cluster has pages that fail their checksums.",
    .example = "backup-push \"$PGDATA\"",
    .options = options,
    .arguments_size = sizeof(arguments),
    .settings =
        SETTINGS_NICE | SETTINGS_CONNECTION | SETTINGS_ENGINE | SETTINGS_WAITING | SETTINGS_INCREMENTAL,
    .has_json = true,
    .data_directory = data_directory,
    .run = run,
};
