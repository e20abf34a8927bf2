#include "recovery/undo/undo.h"

#include <sys/stat.h>

#include "base/file.h"
#include "base/log.h"
#include "base/staged.h"
#include "base/text.h"
#include "cmd/cli/output.h"
#include "cmd/commands/recovery_options.h"

#define LINES_SHOWN 20

typedef struct {
    recovery_arguments recovery; /* first, for the shared options */
    const char *output, *scratch;
    bool skip_conflicts;
} arguments;

static const option options[] = {
    {"xid", 0, OPTION_TEXT, ARGUMENT(xid), .value = "N", .required = true,
     .help = "the transaction, as `events` lists it"},
    {"output", 'o', OPTION_PATH, offsetof(arguments, output), .value = "FILE",
     .help = "where the script goes (default: standard output)"},
    {"skip-conflicts", 0, OPTION_SWITCH, offsetof(arguments, skip_conflicts),
     .help = "make the script leave out rows that have changed since, instead of stopping"},
    {"timeline", 0, OPTION_NUMBER, ARGUMENT(request.goal.timeline), .value = "N", .min = 1,
     .help = "look on this timeline and its ancestors (default: the cluster's)"},
    {"backup", 0, OPTION_TEXT, ARGUMENT(request.goal.backup), .value = "NAME",
     .help = "make the copies from this backup (default: the newest before the commit)"},
    {"scratch", 0, OPTION_PATH, offsetof(arguments, scratch), .value = "DIR", .fallback = "/var/tmp",
     .help = "where the temporary copies go"},
    PROGRAMS_OPTION,
    SET_OPTIONS(ARGUMENT(request.server.changes)),
    {0},
};

static err *write_to_stdout(void *unused, const void *data, size_t length)
{
    (void)unused;
    return fwrite(data, 1, length, stdout) == length && fflush(stdout) == 0 ? NULL
                                                                            : err_errno("write the script");
}

/* Half a script must never stand under the name. */
static err *write_to_file(archive *a, const undo_request *request, const char *path, undo_summary *summary)
{
    AUTO_STAGED staged_file file = STAGED_NONE;
    AUTO_FREE char *directory = path_parent(path);
    struct stat present;
    if (lstat(path, &present) == 0 && !S_ISREG(present.st_mode))
        return err_hint(err_new(ERR_INVALID, "--output: \"%s\" is not a regular file", path),
                        "without --output, the script goes to standard output");
    TRY(err_wrap(staged_open(directory, &file), "--output"));
    TRY(undo_write(a, request, file_writer_sink(&(file_writer){file.fd, path}), summary));
    return staged_commit(&file, path, STAGED_REPLACE | STAGED_DURABLE);
}

static void say_summary(const undo_summary *summary, const char *path)
{
    AUTO_FREE char *database = text_shell_word(summary->database);
    AUTO_FREE char *file = text_shell_word(path);
    say("The script for transaction %u does this:", summary->xid);
    for (size_t i = 0; i < MIN(summary->undone.count, LINES_SHOWN); i++)
        say("  %s", summary->undone.items[i]);
    if (summary->undone.count > LINES_SHOWN)
        say("  and %zu more things, which it lists at its top", summary->undone.count - LINES_SHOWN);
    /* psql would take such a name for a connection string. */
    bool is_plain = !session_is_connection_string(summary->database);
    if (summary->not_undone.count == 0)
        say("Read it, and then run: %s%s%s -f %s", is_plain ? "psql -d " : "PGDATABASE=", database,
            is_plain ? "" : " psql", file);
}

static err *undo(invocation *call, restore_request *restore)
{
    const arguments *given = call->arguments;
    undo_request request = {restore, given->scratch, given->skip_conflicts};
    undo_summary summary = {0};
    err *e = given->output ? write_to_file(call->archive, &request, given->output, &summary)
                           : undo_write(call->archive, &request, (sink){write_to_stdout}, &summary);
    if (!e && given->output)
        say_summary(&summary, given->output);
    VEC_EACH (note, &summary.notes)
        log_warning("%s", *note);
    VEC_EACH (part, &summary.not_undone)
        log_warning("cannot undo %s", *part);
    if (!e && summary.not_undone.count > 0)
        e = err_hint(
            err_new(ERR_INVALID, "the script undoes only a part of transaction %u", summary.xid),
            "it runs only with `psql -v partial=on`; `wal-c restore DIR --to-xid %u --before --start` "
            "makes a copy that has the rest",
            summary.xid);
    undo_summary_free(&summary);
    return e;
}

static err *run(invocation *call)
{
    uint64_t xid = 0;
    AUTO_FREE char *given = str_copy(((recovery_arguments *)call->arguments)->xid);
    /* The shared options would blame --to-xid. */
    TRY(err_wrap(parse_number(text_trim(given), &xid), "--xid"));
    return with_recovery_request(call, undo);
}

const command undo_command = {
    .name = "undo",
    .group = "Recover",
    .summary = "write the SQL that reverses one transaction",
    .details =
        "Finds the rows that the transaction changed in the WAL, and reads them from temporary copies of the "
        "cluster. The script also brings back dropped and truncated tables and dropped columns. It never "
        "connects to production: read the script, and run it with psql. Fails, naming them, if there are "
        "changes that it cannot reverse.",
    .example = "undo --xid 7421 --output undo.sql",
    .options = options,
    .arguments_size = sizeof(arguments),
    .settings = SETTINGS_ENGINE,
    .run = run,
};
