#include <limits.h>
#include <stdio.h>
#include <string.h>

#include "base/log.h"
#include "base/text.h"
#include "cmd/cli/command.h"
#include "postgres/pg_wal.h"
#include "wal/hooks/hooks.h"

static const option options[] = {
    {"NAME", 0, OPTION_TEXT, offsetof(fetch_request, name), .positional = true, .required = true,
     .help = "the file to fetch: %f"},
    {"DESTINATION", 0, OPTION_TEXT, offsetof(fetch_request, destination), .positional = true,
     .required = true, .help = "where to put it: %p"},
    {"accept-gap", 0, OPTION_SWITCH, offsetof(fetch_request, accept_gap),
     .help = "let recovery end at a missing file even though later ones exist"},
    {"follow-tail", 0, OPTION_SWITCH, offsetof(fetch_request, follow_tail),
     .help = "give even a standby the unfinished segment that `wal-receive` stores"},
    {0},
};

static err *run(invocation *call)
{
    const fetch_request *request = call->arguments;
    bool found = false;
    TRY(hook_fetch(&call->settings.values.worker, request, &found));
    if (!found) {
        log_info("%s is not in the archive", request->name);
        call->exit_code = EXIT_ABSENT;
    }
    return NULL;
}

/* The server runs us in its data directory. pg_rewind does not, but names a destination inside it. */
static const char *data_directory(const void *arguments)
{
    static char directory[PATH_MAX];
    const char *destination = ((const fetch_request *)arguments)->destination;
    if (!destination || text_starts_with(destination, "pg_wal/") || !strstr(destination, "/pg_wal/"))
        return NULL;
    AUTO_FREE char *found = wal_file_data_directory(destination);
    snprintf(directory, sizeof directory, "%s", found);
    return directory;
}

static int failure_code(const void *arguments)
{
    const char *destination = ((const fetch_request *)arguments)->destination;
    return wal_file_is_of_standby(destination ? destination : "pg_wal/RECOVERYXLOG") ? EXIT_FAILED
                                                                                     : EXIT_STOP_RECOVERY;
}

const command wal_fetch_command = {
    .name = "wal-fetch",
    .group = "Archive",
    .summary = "fetch a WAL file; for restore_command",
    .details = "Exits with 74 only if the archive exists and the file is proven absent. Any other failure "
               "exits with 200, so that the server stops instead of promoting with data missing; on a "
               "standby, which tries again by itself, with 1.",
    .example = "wal-fetch %f %p",
    .options = options,
    .arguments_size = sizeof(fetch_request),
    .settings = SETTINGS_WORKER,
    .opens_archive_itself = true,
    .data_directory = data_directory,
    .run = run,
    .failure_code = failure_code,
};
