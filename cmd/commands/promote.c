#include "recovery/promote/promote.h"
#include "base/when.h"
#include "cmd/cli/command.h"
#include "cmd/cli/output.h"

static const option options[] = {
    {"DIR", 0, OPTION_PATH, offsetof(promote_request, data_directory), .positional = true, .required = true,
     .help = "the running server's data directory"},
    {"force", 0, OPTION_SWITCH, offsetof(promote_request, force),
     .help = "promote without the proof, at the risk of losing commits"},
    {"replace-primary", 0, OPTION_SWITCH, offsetof(promote_request, replace_primary),
     .help = "become the cluster even though its primary is alive"},
    {"timeline", 0, OPTION_NUMBER, offsetof(promote_request, timeline), .value = "N", .min = 1,
     .help = "the side to take while the archive is split"},
    {0},
};

static err *run(invocation *call)
{
    promote_request *request = call->arguments;
    promote_result result;
    request->connection = call->settings.values.connection;
    request->wal_timeout = call->settings.values.wal_timeout;
    TRY(promote(call->archive, request, &result));
    if (call->json) {
        say_json(json_pack("{sI so so so sb}", "timeline", (json_int_t)result.timeline, "fork_lsn",
                           json_lsn(result.fork), "last_commit_time", json_time(result.last_commit),
                           "last_commit_lsn",
                           result.last_commit_lsn ? json_lsn(result.last_commit_lsn) : json_null(),
                           "archives", result.archives),
                 0);
        return NULL;
    }
    say("Promoted to timeline %u at LSN %s.", result.timeline, format_lsn(result.fork).text);
    if (result.last_commit_lsn)
        say("Last commit recovered: %s at LSN %s.", format_when(result.last_commit).text,
            format_lsn(result.last_commit_lsn).text);
    else if (result.last_commit)
        say("Last commit recovered: %s.", format_when(result.last_commit).text);
    if (result.archives)
        say("This is the cluster: it archives to %s.", archive_location(call->archive));
    else
        say("This is a copy: it does not archive.");
    return NULL;
}

static const char *data_directory(const void *request)
{
    return ((const promote_request *)request)->data_directory;
}

const command promote_command = {
    .name = "promote",
    .group = "Recover",
    .summary = "make a replica writable, once it has all that the archive holds",
    .details = "Waits until a standby has replayed the whole archive, refuses if the store cannot be reached "
               "or the old primary is alive, promotes it, and returns once its new timeline is "
               "archived. It also ends a recovery that is paused at its target.",
    .example = "promote /nvme/replica",
    .options = options,
    .arguments_size = sizeof(promote_request),
    .settings = SETTINGS_CONNECTION | SETTINGS_WAITING,
    .has_json = true,
    .data_directory = data_directory,
    .run = run,
};
