#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "base/file.h"
#include "base/log.h"
#include "base/text.h"
#include "cmd/cli/command.h"
#include "cmd/settings/wal_g.h"
#include "postgres/pg_wal.h"
#include "wal/hooks/spilo_paths.h"
#include "wal/hooks/standby_retry.h"
#include "wal/objects/other_files.h"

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
    if (called_as_wal_g() && other_file_is_asked_for(request->name, request->destination))
        TRY(other_file_fetch(&call->settings.values.archive, request->name, request->destination, &found));
    else
        TRY(hook_fetch_for_spilo(&call->settings.values.worker, request, &found));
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

/* The usual one stands in if the command line could not be understood. */
static const char *destination_of(const void *arguments)
{
    const char *destination = ((const fetch_request *)arguments)->destination;
    return destination ? destination : "pg_wal/RECOVERYXLOG";
}

static int failure_code(const void *arguments)
{
    return wal_file_is_of_standby(destination_of(arguments)) ? EXIT_FAILED : EXIT_STOP_RECOVERY;
}

/* What follows the setting's name in a file that may not parse. NULL if only comments name it. */
static char *mention_in(const char *file)
{
    static const char *const spellings[] = {"fetch-failure", "fetch_failure"};
    AUTO_BUF buf text = {0};
    if (!file || !err_succeeded(file_read_all(file, &text)) || !text.data)
        return NULL;
    for (char *cursor = text.data, *line; (line = text_next_line(&cursor));) {
        line = text_trim(line);
        for (size_t i = 0; i < COUNT_OF(spellings) && !strchr("#;/", *line); i++) {
            const char *name = strcasestr(line, spellings[i]);
            if (name)
                return str_copy(name + strlen(spellings[i]));
        }
    }
    return NULL;
}

typedef enum { WISH_NONE, WISH_AUTO, WISH_EXIT, WISH_WAIT } failure_wish;

/* The settings may be what has failed. Nobody writes this one to get the default, so a garbled one waits. */
static failure_wish wish_of(const settings *s)
{
    const char *text = setting_choice_of(s, "fetch-failure")->text, *variable = getenv("WALC_FETCH_FAILURE");
    AUTO_FREE char *mention = text ? NULL : variable && *variable ? str_copy(variable) : mention_in(s->file);
    text = text ? text : mention;
    if (!text)
        return WISH_NONE;
    text += strspn(text, "\"' \t:=");
    return strncasecmp(text, "exit", 4) == 0   ? WISH_EXIT
           : strncasecmp(text, "auto", 4) == 0 ? WISH_AUTO
                                               : WISH_WAIT;
}

/*
 * A caller that hides our exit code makes the server take any failure for the end of the archive. The only
 * way to keep it from promoting is then not to return. A standby asks again by itself and pg_rewind gives up,
 * so neither is held.
 */
static bool is_repeated(const invocation *call)
{
    /* Whoever mends the cause edits the settings file, so an attempt may find it empty or missing. */
    static failure_wish wish = WISH_NONE;
    failure_wish latest = wish_of(&call->settings);
    wish = latest == WISH_NONE ? wish : latest;
    const char *destination = destination_of(call->arguments);
    bool is_of_recovery = text_starts_with(path_base(destination), "RECOVERY");
    bool waits = wish == WISH_WAIT ? !fetch_is_for_rewind(destination)
                                   : wish != WISH_EXIT && is_of_recovery && called_by_cloudnative_pg();
    if (!waits || wal_file_is_of_standby(destination))
        return false;
    /* The plugin shows what we print only once we have ended. Its own output is the container's log. */
    label callers_log = label_of("/proc/%d/fd/2", (int)getppid());
    if (called_by_cloudnative_pg() && !call->settings.values.log_file && access(callers_log.text, W_OK) == 0)
        log_set_file(callers_log.text);
    log_line(LOG_ERROR,
             "the recovery is held, since the server would take a failed fetch for the end of the archive "
             "and promote; mend the following, or stop the server, but do not end this process");
    return true;
}

const command wal_fetch_command = {
    .name = "wal-fetch",
    .group = "Archive",
    .summary = "fetch a WAL file; for restore_command",
    .details = "Exits with 74 only if the archive exists and the file is proven absent. Any other failure "
               "exits with 200, so that the server stops instead of promoting with data missing; on a "
               "standby, which tries again by itself, with 1. Where the caller hides exit codes from the "
               "server, as CloudNativePG does, it keeps trying instead.",
    .example = "wal-fetch %f %p",
    .options = options,
    .arguments_size = sizeof(fetch_request),
    .settings = SETTINGS_WORKER,
    .opens_archive_itself = true,
    .data_directory = data_directory,
    .run = run,
    .failure_code = failure_code,
    .is_repeated = is_repeated,
};
