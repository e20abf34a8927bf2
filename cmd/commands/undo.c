#include "recovery/undo/undo.h"

#include <unistd.h>

#include "base/log.h"
#include "base/path.h"
#include "base/text.h"
#include "cmd/cli/output.h"
#include "cmd/commands/recovery_options.h"
#include "recovery/extract/output.h"

#define LINES_SHOWN 20

typedef struct {
    recovery_arguments recovery; /* first, for the shared options */
    const char *output, *scratch;
    bool overwrite, skip_conflicts;
} arguments;

static const option options[] = {
    {"xid", 0, OPTION_TEXT, ARGUMENT(xid), .value = "N", .required = true,
     .help = "the transaction, as `events` lists it"},
    {"output", 0, OPTION_TEXT, offsetof(arguments, output), .value = "FILE",
     .help = "a new file, or - for the standard output (default: that, but undo-N.sql on a terminal)"},
    {"overwrite", 0, OPTION_SWITCH, offsetof(arguments, overwrite), .help = "replace the file if it exists"},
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

/* NULL for the standard output. A terminal is no place for a script, and `events` suggests no --output. */
static char *choose_path(const invocation *call, uint32_t xid)
{
    const char *given = ((const arguments *)call->arguments)->output;
    if (given)
        return text_equal(given, "-") ? NULL : str_copy(given);
    return call->json || isatty(STDOUT_FILENO) ? str_format("undo-%u.sql", xid) : NULL;
}

static err *write_script(invocation *call, const restore_request *restore, const char *path,
                         undo_summary *summary)
{
    const arguments *given = call->arguments;
    undo_request request = {restore, given->scratch, given->skip_conflicts};
    AUTO_FREE char *absolute = path ? path_absolute(path) : NULL;
    extract_output output;
    err *e = output_open(absolute, false, given->overwrite, &output);
    if (!e)
        e = undo_write(call->archive, &request, output_sink(&output), summary);
    if (!e)
        e = output_commit(&output);
    output_close(&output);
    return e;
}

static json_t *as_json(const undo_summary *summary, const char *path)
{
    return json_pack("{so sI so so so so so so}", "output", json_text(path), "xid", (json_int_t)summary->xid,
                     "time", json_time(summary->time), "database", json_text(summary->database), "undone",
                     json_strings(&summary->undone), "not_undone", json_strings(&summary->not_undone),
                     "notes", json_strings(&summary->notes), "downloaded", json_u64(summary->downloaded));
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
    AUTO_FREE char *path = choose_path(call, restore->goal.target.xid);
    undo_summary summary = {0};
    if (call->json && !path)
        return err_new(ERR_INVALID, "--json and --output - would both use the standard output");
    err *e = write_script(call, restore, path, &summary);
    if (!e && call->json)
        say_json(as_json(&summary, path), 0);
    else if (!e && path)
        say_summary(&summary, path);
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
    uint32_t xid = 0;
    AUTO_FREE char *given = str_copy(((recovery_arguments *)call->arguments)->xid);
    /* The shared options would blame --to-xid. */
    TRY(err_wrap(parse_xid(text_trim(given), &xid), "--xid"));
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
    .has_json = true,
    .run = run,
};
