#include "cmd/commands/clone_run.h"

#include <inttypes.h>

#include "base/log.h"
#include "cmd/cli/output.h"
#include "cmd/commands/recovery_options.h"
#include "cmd/report/host_report.h"
#include "postgres/server.h"

static void report_json(const clone_request *request, const clone_result *result, double seconds)
{
    const new_server *server = request->server;
    bool is_running = new_server_is_started_by_us(server);
    const char *location = result->reads_archive ? archive_location(request->archive) : NULL;
    say_json(json_pack("{so ss ss so so si so so so so so si sb so so sb so so sf}", "directory",
                       json_text(result->directory), "role", new_server_is_copy(server) ? "copy" : "standby",
                       "state", is_running ? "running" : "stopped", "port",
                       is_running || config_changes_pick_port(&server->changes) ? json_port(result->port)
                                                                                : json_null(),
                       "slot", json_text(server->upstream.slot), "timeline", result->timeline, "start_lsn",
                       json_lsn(result->start), "finish_lsn", json_lsn(result->finish), "files",
                       json_u64(result->totals.files), "size", json_u64(result->totals.size), "transferred",
                       json_u64(result->totals.transferred), "connections", result->totals.connections,
                       "one_stream", result->one_stream, "damaged_pages", json_u64(result->damaged_pages),
                       "archive", json_text(location), "will_archive", result->will_archive, "not_cloned",
                       json_strings(&result->missing), "configuration", json_host_findings(&result->findings),
                       "seconds", seconds),
             0);
}

static void report_text(const clone_request *request, const clone_result *result, double seconds)
{
    const new_server *server = request->server;
    bool is_running = new_server_is_started_by_us(server);
    const clone_totals *totals = &result->totals;
    AUTO_FREE char *start = server_command(result->directory, "start");
    say("Cloned into %s up to LSN %s: %s in %" PRIu64
        " files, %s transferred over %u connection%s, in %s (%s/s).",
        result->directory, format_lsn(result->finish).text, format_size(totals->size).text, totals->files,
        format_size(totals->transferred).text, totals->connections, totals->connections == 1 ? "" : "s",
        format_duration(seconds).text, format_size((uint64_t)((double)totals->size / seconds)).text);
    if (new_server_is_copy(server))
        say("This is a copy: it uses no archive, and its subscriptions are held back.");
    else
        say("This is a standby, which streams from its source%s%s.",
            server->upstream.slot ? " through slot " : "",
            server->upstream.slot ? server->upstream.slot : "");
    if (result->reads_archive && !new_server_is_patronis(server))
        say("It falls back on %s%s.", archive_location(request->archive),
            result->will_archive ? ", and archives there once promoted" : "");
    VEC_EACH (note, &result->missing)
        say("Not cloned: %s.", *note);
    say_host_findings(&result->findings);
    if (!is_running && config_changes_pick_port(&server->changes))
        say("It will listen on port %s.", result->port.text);
    if (is_running)
        say("The server is running on port %s, on timeline %u.", result->port.text, result->timeline);
    else if (!new_server_is_patronis(server))
        say("Start it with: %s", start);
}

err *run_clone(invocation *call, new_server *server, clone_request *request)
{
    AUTO_BUF buf saved = {0};
    AUTO_STRINGS strings variables = {0};
    TRY(give_saved_settings(call, server, &saved, &variables));
    request->server = server;
    request->archive = call->archive;
    request->engine = call->settings.values.archive.engine;

    clone_result result;
    err *e = clone_server(request, &result);
    if (!e)
        (call->json ? report_json : report_text)(request, &result, clock_elapsed() - call->started);
    if (!e && result.damaged_pages > 0) {
        log_and_free(
            LOG_ERROR,
            err_hint(err_new(ERR_CORRUPT, "the source has %" PRIu64 " damaged page(s)", result.damaged_pages),
                     "the clone holds them as they are; a backup or another standby may have them intact"));
        call->exit_code = EXIT_DAMAGED;
    }
    clone_result_free(&result);
    return e;
}
