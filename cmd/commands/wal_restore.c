#include "cmd/cli/command.h"
#include "cmd/cli/output.h"
#include "wal/objects/segment_files.h"

typedef struct {
    const char *target, *source;
} arguments;

static const option options[] = {
    {"TARGET", 0, OPTION_PATH, offsetof(arguments, target), .positional = true, .required = true,
     .help = "the data directory that pg_rewind will change"},
    {"SOURCE", 0, OPTION_PATH, offsetof(arguments, source), .positional = true, .required = true,
     .help = "the data directory that it will copy from"},
    {0},
};

static err *run(invocation *call)
{
    const arguments *given = call->arguments;
    AUTO_SEGMENT_OUTCOME segment_outcome outcome = {0};
    TRY(segments_restore(call->archive, given->target, given->source, &outcome));
    say("Put %zu segment(s) back into the two servers' pg_wal.", outcome.fetched.count);
    if (outcome.absent.count == 0)
        return NULL;
    return err_hint(
        err_new(ERR_NOT_FOUND, "the archive lacks %zu more, the first being %s", outcome.absent.count,
                outcome.absent.items[0]),
        "the rewind or the replay after it would stop there; `wal-c clone --delta` needs no old WAL");
}

const command wal_restore_command = {
    .name = "wal-restore",
    .group = "Recover",
    .summary = "fetch the WAL that pg_rewind needs; prefer clone --delta",
    .details = "Gives each server's pg_wal the segments that it has removed since their last common "
               "checkpoint. It replaces no file, and fails if the archive lacks one of them.",
    .example = "wal-restore /srv/old-primary /srv/new-primary",
    .options = options,
    .arguments_size = sizeof(arguments),
    .settings = SETTINGS_ENGINE,
    .run = run,
};
