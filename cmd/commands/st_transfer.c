/* The storage tools that work on two archives. */
#include <inttypes.h>

#include "base/log.h"
#include "base/text.h"
#include "cmd/commands/st_target.h"
#include "upkeep/transfer/transfer.h"

typedef struct {
    const char *source, *target, *name, *implied_value;
    transfer_request request;
    object_copy copy;
    bool preserves, implied;
} arguments;

#define AT(field) offsetof(arguments, field)
#define ST_COMMAND .group = "Objects", .arguments_size = sizeof(arguments)

/* clang-format off */
/* It always stops at the first failure, and reads back what it moves, so the last three change nothing. */
#define TRANSFER_OPTIONS \
    {"source", 's', OPTION_TEXT, AT(source), .value = "NAME", \
     .help = "a mirror, a failover storage, or default for the archive itself"}, \
    {"target", 't', OPTION_TEXT, AT(target), .value = "NAME", .fallback = "default", .help = "likewise"}, \
    {"preserve", 'p', OPTION_SWITCH, AT(preserves), .help = "copy, and remove nothing from the source"}, \
    {"overwrite", 'o', OPTION_SWITCH, AT(request.overwrites), \
     .help = "also take what both have; WAL and backups must then be equal"}, \
    {"concurrency", 'c', OPTION_NUMBER, AT(request.concurrency), .value = "N", .fallback = "10", .min = 1, \
     .max = 256, .help = "objects at once"}, \
    {"max-files", 'm', OPTION_NUMBER, AT(request.most_files), .value = "N", .min = 1, \
     .help = "take at most this many objects"}, \
    {"fail-fast", 0, OPTION_SWITCH, AT(implied)}, \
    {"appearance-checks", 0, OPTION_TEXT, AT(implied_value)}, \
    {"appearance-checks-interval", 0, OPTION_TEXT, AT(implied_value)}
/* clang-format on */

static void report(const transfer_totals *totals)
{
    log_info("copied %" PRIu64 " object(s), %s, and removed %" PRIu64 " from the source",
             (uint64_t)totals->copied, format_size(totals->bytes).text, totals->removed);
}

static err *run_transfer(invocation *call, const char *name,
                         err *(*transfer)(const transfer_request *, const char *, transfer_totals *))
{
    arguments *given = call->arguments;
    transfer_totals totals = {0};
    if (!given->source)
        return err_new(ERR_INVALID, "--source is missing");
    given->request.moves = !given->preserves;
    TRY(st_open_storage(call->archive, given->source, &given->request.from));
    TRY(st_open_storage(call->archive, given->target, &given->request.to));
    TRY(transfer(&given->request, name, &totals));
    report(&totals);
    return NULL;
}

static err *run_backups(invocation *call)
{
    return run_transfer(call, ((const arguments *)call->arguments)->name, transfer_backups);
}

static const option backups_options[] = {
    {"NAME", 0, OPTION_TEXT, AT(name), .positional = true, .help = "only this backup (default: all)"},
    TRANSFER_OPTIONS,
    {"max-backups", 0, OPTION_NUMBER, AT(request.most_backups), .value = "N", .min = 1,
     .help = "take at most this many, oldest first"},
    {0},
};

const command st_transfer_backups_command = {
    .name = "st transfer backups",
    .summary = "move backups to another storage",
    .details =
        "Moves whole backups, without their WAL. Each brings those that it builds on, and leaves the "
        "source only once it has been read back from the target and nothing in the source builds on it.",
    .example = "st transfer backups --source spare",
    .options = backups_options,
    .run = run_backups,
    ST_COMMAND,
};

static err *run_wal(invocation *call)
{
    return run_transfer(call, WAL_FOLDER, transfer_files);
}

static const option wal_options[] = {TRANSFER_OPTIONS, {0}};

const command st_transfer_wal_command = {
    .name = "st transfer pg-wals",
    .summary = "move the WAL to another storage",
    .details = "Removes it from the source only once all of it has been read back from the target.",
    .example = "st transfer pg-wals --source spare",
    .options = wal_options,
    .run = run_wal,
    ST_COMMAND,
};

static err *run_files(invocation *call)
{
    return run_transfer(call, ((const arguments *)call->arguments)->name, transfer_files);
}

static const option files_options[] = {
    {"KEY", 0, OPTION_TEXT, AT(name), .positional = true, .required = true, .help = "an object or a folder"},
    TRANSFER_OPTIONS,
    {0},
};

const command st_transfer_files_command = {
    .name = "st transfer files",
    .summary = "move other objects to another storage",
    .details = "Removes them from the source only once all of them have been read back from the target.",
    .example = "st transfer files dumps/ --source spare",
    .options = files_options,
    .run = run_files,
    ST_COMMAND,
};

static err *open_named_in(const char *file, settings *s, archive **out)
{
    TRY(settings_load_other(s, file));
    return archive_open(&s->values.archive, out);
}

static err *run_copy(invocation *call)
{
    arguments *given = call->arguments;
    if (!given->source || !given->target)
        return err_new(ERR_INVALID, "give both --from and --to");
    settings source, target;
    archive *from = NULL, *to = NULL;
    transfer_totals totals = {0};
    settings_init(&source);
    settings_init(&target);
    cancel_on_signals();
    given->copy.prefix = given->copy.prefix ? given->copy.prefix : "";
    err *e = open_named_in(given->source, &source, &from);
    if (!e)
        e = open_named_in(given->target, &target, &to);
    if (!e)
        e = transfer_copy(from, to, given->copy, &totals);
    if (!e)
        report(&totals);
    archive_close(from);
    archive_close(to);
    settings_free(&source);
    settings_free(&target);
    return e;
}

static const option copy_options[] = {
    {"from", 0, OPTION_PATH, AT(source), .value = "FILE", .help = "the settings file that names the source"},
    {"to", 0, OPTION_PATH, AT(target), .value = "FILE", .help = "the one that names the destination"},
    {"prefix", 'p', OPTION_TEXT, AT(copy.prefix), .value = "TEXT",
     .help = "only the keys that start with this"},
    {"decrypt-source", 'd', OPTION_SWITCH, AT(copy.decrypts), .help = "decrypt them with the source's key"},
    {"encrypt-source", 'e', OPTION_SWITCH, AT(copy.encrypts),
     .help = "encrypt them with the destination's key, in place of the source's"},
    {0},
};

const command st_copy_command = {
    .name = "st copy",
    .summary = "copy objects to another archive; prefer copy",
    .details =
        "Copies objects by their keys, with none of the checks of `copy`. It replaces nothing, and fails "
        "if the destination has other content under one of the keys.",
    .example = "st copy --from old.json --to new.json --prefix dumps/",
    .options = copy_options,
    .opens_archive_itself = true,
    .archive_is_optional = true,
    .run = run_copy,
    ST_COMMAND,
};
