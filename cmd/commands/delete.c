/* WAL-G's `delete`, whose forms take an optional modifier in capitals before their argument, and `delete
 * hold`. */
#include <limits.h>
#include <strings.h>

#include "base/log.h"
#include "cmd/cli/output.h"
#include "cmd/report/hold_report.h"
#include "cmd/report/retention_report.h"
#include "cmd/settings/wal_g.h"
#include "upkeep/retention/everything.h"
#include "upkeep/retention/forms.h"
#include "upkeep/retention/holds.h"
#include "wal/objects/known_archives.h"

typedef struct {
    const char *first, *second;
    const char *after, *user_data;
    bool confirm, use_sentinel_time, without_backup_check;
} delete_arguments;

#define AT(field) offsetof(delete_arguments, field)
#define WORD(title, field, text)                                                                             \
    {                                                                                                        \
        title, 0, OPTION_TEXT, AT(field), .positional = true, .help = (text)                                 \
    }
#define SENTINEL_TIME_OPTION(text)                                                                           \
    {                                                                                                        \
        "use-sentinel-time", 0, OPTION_SWITCH, AT(use_sentinel_time), .help = (text)                         \
    }
#define BY_START "compare a time with when a backup started, not when it finished"
#define DELETE_COMMAND .group = "Keep house", .arguments_size = sizeof(delete_arguments), .has_json = true

static bool is_word(const char *typed, const char *word)
{
    return typed && strcasecmp(typed, word) == 0;
}

/* `*argument` is NULL if there is only a modifier, or nothing. */
static err *split_words(const delete_arguments *arguments, bool allows_full, delete_modifier *modifier,
                        const char **argument)
{
    *modifier = is_word(arguments->first, "FIND_FULL")             ? MODIFIER_FIND_FULL
                : is_word(arguments->first, "FULL") && allows_full ? MODIFIER_FULL
                                                                   : MODIFIER_NONE;
    *argument = *modifier ? arguments->second : arguments->first;
    if (*modifier || !arguments->second)
        return NULL;
    return err_new(ERR_INVALID, "\"%s\" is not %s", arguments->first,
                   allows_full ? "FULL or FIND_FULL" : "FIND_FULL");
}

static err *run_retain(invocation *call)
{
    const delete_arguments *arguments = call->arguments;
    boundary_request request = {.point = arguments->after, .by_start_time = arguments->use_sentinel_time};
    const char *text = NULL;
    uint64_t count = 0;
    TRY(split_words(arguments, true, &request.modifier, &text));
    if (!text)
        return err_new(ERR_INVALID, "the number of backups to keep is missing");
    TRY(parse_number(text, &count));
    if (count == 0)
        return err_hint(err_new(ERR_INVALID, "at least one backup must stay"),
                        "see `wal-c delete everything`");
    request.count = (unsigned)MIN(count, UINT_MAX);
    return retention_run_and_report(call, delete_retain_choose, &request, arguments->confirm);
}

static const option retain_options[] = {
    WORD("FULL|FIND_FULL", first, "count only full backups; or count all, and step back to a full one"),
    WORD("N", second, "how many to keep"),
    {"after", 'a', OPTION_TEXT, AT(after), .value = "NAME|TIME", .help = "also keep all from this point on"},
    SENTINEL_TIME_OPTION(BY_START),
    CONFIRM_OPTION(delete_arguments),
    {0},
};

const command delete_retain_command = {
    .name = "delete retain",
    .summary = "keep the newest N backups, as WAL-G does; prefer expire",
    .details =
        "Deletes the backups and WAL before the Nth newest backup that can be restored, except what "
        "permanent backups, branches, holds and running jobs need. `expire --keep-full N` does the same, and "
        "has more rules.",
    .example = "delete retain FULL 2 --confirm",
    .options = retain_options,
    .run = run_retain,
    DELETE_COMMAND,
};

static err *run_before(invocation *call)
{
    const delete_arguments *arguments = call->arguments;
    boundary_request request = {.by_start_time = arguments->use_sentinel_time};
    TRY(split_words(arguments, false, &request.modifier, &request.point));
    if (!request.point)
        return err_new(ERR_INVALID, "the backup's name or the time is missing");
    return retention_run_and_report(call, delete_before_choose, &request, arguments->confirm);
}

static const option before_options[] = {
    WORD("FIND_FULL", first, "step back to a full backup"),
    WORD("NAME|TIME", second, "the oldest backup to keep, or the first from this time on"),
    SENTINEL_TIME_OPTION(BY_START),
    CONFIRM_OPTION(delete_arguments),
    {0},
};

const command delete_before_command = {
    .name = "delete before",
    .summary = "delete the backups and WAL before a backup or a time",
    .details = "What permanent backups, branches, holds and running jobs need stays. The time itself can no "
               "longer be "
               "recovered to afterwards; `expire --keep-window` keeps that possible.",
    .example = "delete before FIND_FULL base_000000010000000000000042 --confirm",
    .options = before_options,
    .run = run_before,
    DELETE_COMMAND,
};

/* Callers take WAL-G's sentence to mean that the job is done, so the store itself must have said so. */
static err *say_absence_as_wal_g(archive *a, const char *name, err *e)
{
    if (!called_as_wal_g() || !name || is_word(name, "LATEST") ||
        !(err_is(e, ERR_NOT_FOUND) || err_is(e, ERR_INVALID)))
        return e;
    AUTO_FREE char *key = str_format(BACKUP_FOLDER "%s" SENTINEL_SUFFIX, name);
    err *look = store_read(archive_store(a), key, 0, 1, trimmer_sink(&(trimmer){0}), NULL);
    if (err_is(look, ERR_NOT_FOUND))
        e = err_first(err_new(ERR_NOT_FOUND, "Backup '%s' does not exist.", name), e);
    err_free(look);
    return e;
}

static err *run_target(invocation *call)
{
    const delete_arguments *arguments = call->arguments;
    /* CloudNativePG cannot finish deleting a Backup object, and so its namespace, while the backup stays. */
    target_request request = {.user_data = arguments->user_data,
                              .may_take_newest = called_as_wal_g() && called_by_cloudnative_pg()};
    delete_modifier modifier = MODIFIER_NONE;
    TRY(split_words(arguments, false, &modifier, &request.name));
    if (!request.name == !request.user_data)
        return err_new(ERR_INVALID, "give either a backup's name or --target-user-data");
    request.whole_chain = modifier == MODIFIER_FIND_FULL;
    return say_absence_as_wal_g(
        call->archive, request.name,
        retention_run_and_report(call, delete_target_choose, &request, arguments->confirm));
}

static const option target_options[] = {
    WORD("FIND_FULL", first, "delete its full backup, and all that builds on that"),
    WORD("NAME", second, "the backup, or LATEST"),
    {"target-user-data", 0, OPTION_TEXT, AT(user_data), .value = "JSON",
     .help = "the backup that has this user data"},
    SENTINEL_TIME_OPTION(NULL),
    CONFIRM_OPTION(delete_arguments),
    {0},
};

const command delete_target_command = {
    .name = "delete target",
    .summary = "delete one backup and those that build on it",
    .details = "The WAL stays. It is refused if one of them is permanent, if a branch, a running job or an "
               "unfinished directory "
               "needs one, or if no backup that can be restored would be left.",
    .example = "delete target base_000000010000000000000042 --confirm",
    .options = target_options,
    .run = run_target,
    DELETE_COMMAND,
};

static err *run_garbage(invocation *call)
{
    const delete_arguments *arguments = call->arguments;
    garbage_request request = {.wal = !arguments->first || is_word(arguments->first, "ARCHIVES"),
                               .leftovers = !arguments->first || is_word(arguments->first, "BACKUPS"),
                               .without_backup_check = arguments->without_backup_check};
    if (!request.wal && !request.leftovers)
        return err_new(ERR_INVALID, "\"%s\" is not ARCHIVES or BACKUPS", arguments->first);
    return retention_run_and_report(call, delete_garbage_choose, &request, arguments->confirm);
}

static const option garbage_options[] = {
    WORD("ARCHIVES|BACKUPS", first, "only the WAL, or only what failed backups left"),
    {"without-backup-check", 0, OPTION_SWITCH, AT(without_backup_check),
     .help = "even if no backup is there but permanent ones"},
    SENTINEL_TIME_OPTION(NULL),
    CONFIRM_OPTION(delete_arguments),
    {0},
};

const command delete_garbage_command = {
    .name = "delete garbage",
    .summary = "delete WAL that no backup needs, and what failed backups left",
    .details =
        "Every backup stays, and all WAL from the oldest that is not permanent. `expire` does this as well.",
    .example = "delete garbage --confirm",
    .options = garbage_options,
    .run = run_garbage,
    DELETE_COMMAND,
};

static err *run_everything(invocation *call)
{
    const delete_arguments *arguments = call->arguments;
    object_totals totals;
    if (arguments->first && !is_word(arguments->first, "FORCE"))
        return err_new(ERR_INVALID, "\"%s\" is not FORCE", arguments->first);
    TRY(delete_everything(call->archive, arguments->first != NULL, arguments->confirm, &totals));
    /* WAL-G's scripts empty an archive and go on writing to it, with no `init` between. */
    const char *data_directory = call->settings.values.data_directory;
    if (called_as_wal_g() && arguments->confirm && data_directory)
        log_and_free(LOG_WARNING, known_archives_forget(call->archive, data_directory));
    if (call->json)
        say_json(json_pack("{sb so so}", "deleted", arguments->confirm, "objects", json_u64(totals.objects),
                           "size", json_u64(totals.bytes)),
                 0);
    else
        say("%s everything in %s: %zu objects, %s.%s", arguments->confirm ? "Deleted" : "Would delete",
            archive_location(call->archive), totals.objects, format_size(totals.bytes).text,
            arguments->confirm ? "" : " Add --confirm to do it.");
    return NULL;
}

static const option everything_options[] = {
    WORD("FORCE", first, "even if there are permanent backups, branches, holds or running backups"),
    SENTINEL_TIME_OPTION(NULL),
    CONFIRM_OPTION(delete_arguments),
    {0},
};

const command delete_everything_command = {
    .name = "delete everything",
    .summary = "delete all backups and WAL",
    .details = "Nothing can be recovered afterwards. Objects outside the folders of wal-c and WAL-G stay.",
    .example = "delete everything --confirm",
    .options = everything_options,
    .run = run_everything,
    DELETE_COMMAND,
};

static err *run_hold(invocation *call)
{
    const delete_arguments *arguments = call->arguments;
    AUTO_FILL_HOLDS fill_holds found = {0};
    TRY(delete_hold(call->archive, arguments->first, arguments->confirm, &found));
    const fill_hold *held = found.items;
    AUTO_FREE char *holder = fill_hold_describe(held);
    if (call->json)
        say_json(json_pack("{sb so}", "deleted", arguments->confirm, "hold", json_hold(held)), 0);
    else
        say("%s the hold of %s, last seen %s, on %s.%s", arguments->confirm ? "Gave up" : "Would give up",
            holder, format_instant_as(held->last_seen, "%F %T+00").text,
            held->backup ? held->backup : "every backup",
            arguments->confirm ? "" : " Add --confirm to do it.");
    return NULL;
}

static const option hold_options[] = {
    {"ID", 0, OPTION_TEXT, AT(first), .positional = true, .required = true,
     .help = "the hold, as `status` and `expire` show it"},
    CONFIRM_OPTION(delete_arguments),
    {0},
};

const command delete_hold_command = {
    .name = "delete hold",
    .summary = "stop keeping a backup for an unfinished directory that is gone",
    .details =
        "An instant restore or a thin copy holds its backup until it is whole or discarded. Use this for one "
        "that was lost or removed by hand. If the directory still exists, the next expiry may delete the "
        "pages that it lacks.",
    .example = "delete hold 5f0c29d1e7a3b846 --confirm",
    .options = hold_options,
    .run = run_hold,
    DELETE_COMMAND,
};
