#include "cmd/report/recovery_report.h"

#include <inttypes.h>

#include "base/log.h"
#include "base/text.h"
#include "base/when.h"
#include "cmd/cli/output.h"
#include "cmd/report/host_report.h"
#include "postgres/server.h"

static const char *role_name(const new_server *server)
{
    static const char *const names[] = {
        [ROLE_CLUSTER] = "cluster", [ROLE_BRANCH] = "branch", [ROLE_COPY] = "copy"};
    return names[server->role];
}

static char *describe_plan(const restore_request *request, const restore_result *planned)
{
    AUTO_FREE char *target = target_describe(&request->goal.target);
    return str_format(
        "recover to %s: backup %s (%s, ended %s), then %" PRIu64 " WAL segment%s along timeline %u, "
        "all present, up to LSN %s",
        target, planned->backup.name, format_size(planned->backup.size).text,
        format_when(planned->backup.finish_time).text, planned->segment_count,
        planned->segment_count == 1 ? "" : "s", planned->followed, format_lsn(planned->end).text);
}

void announce_plan(const restore_request *request, const restore_result *planned)
{
    AUTO_FREE char *plan = describe_plan(request, planned);
    log_info("plan: %s; the result is %s %s", plan, new_server_is_offshoot(&request->server) ? "a" : "the",
             role_name(&request->server));
}

static json_t *json_target(const recovery_target *target)
{
    static const char *const kinds[] = {"none", "consistent", "time", "lsn", "xid", "name"};
    json_t *value = target->kind == TARGET_TIME  ? json_string(format_instant(target->time).text)
                    : target->kind == TARGET_LSN ? json_lsn(target->position)
                    : target->kind == TARGET_XID ? json_integer(target->xid)
                                                 : json_text(target->name);
    return json_pack("{ss so sb}", "kind", kinds[target->kind], "value", value, "before", target->before);
}

static void report_json(const restore_request *request, const restore_result *result, double seconds)
{
    static const char *const states[] = {"planned", "stopped", "paused", "following", "promoted"};
    static const char *const arrivals[] = {"whole", "instant", "thin"};
    const wal_ending *ending = &result->ending;
    json_t *report =
        json_pack("{so so ss so sb ss sb}", "directory", json_text(result->directory), "backup_name",
                  json_text(result->backup.name), "role", role_name(&request->server), "writes_to",
                  json_text(result->writes_to), "standby", new_server_is_standby(&request->server), "state",
                  states[result->state], "started", result->state > SERVER_STOPPED);
    json_object_set_new(report, "target", json_target(&request->goal.target));
    json_object_set_new(report, "followed_timeline", json_integer(result->followed));
    json_object_set_new(report, "timeline", json_integer(result->timeline));
    json_object_set_new(report, "end_lsn", json_lsn(result->end));
    json_object_set_new(report, "wal_segments", json_u64(result->segment_count));
    json_object_set_new(report, "last_commit",
                        ending->last_commit
                            ? json_pack("{ss so}", "time", format_instant(ending->commit_time).text, "lsn",
                                        json_lsn(ending->last_commit))
                            : json_null());
    json_object_set_new(report, "not_restored", json_strings(&result->missing));
    json_object_set_new(report, "configuration", json_host_findings(&result->findings));
    json_object_set_new(report, "port", json_port(result->port));
    json_object_set_new(report, "data", json_string(arrivals[result->data]));
    json_object_set_new(report, "files", json_u64(result->totals.files));
    json_object_set_new(report, "size", json_u64(result->totals.bytes));
    json_object_set_new(report, "downloaded", json_u64(result->totals.downloaded));
    json_object_set_new(report, "seconds", json_real(seconds));
    say_json(report, 0);
}

static void say_role(const invocation *call, const restore_request *request, const restore_result *result)
{
    const char *archives = result->state == SERVER_PROMOTED ? "archives" : "will archive";
    if (new_server_is_copy(&request->server))
        say("This is a copy: it never writes to %s, and its subscriptions are held back.",
            archive_location(call->archive));
    else if (result->branch)
        say("This is branch %s, a copy with an archive of its own: it %s to %s, and its subscriptions are "
            "held back.",
            result->branch, archives, result->writes_to);
    else if (new_server_is_standby(&request->server))
        say("This is the cluster, as a standby: once promoted it archives to %s.", result->writes_to);
    else
        say("This is the cluster: it %s to %s.", archives, result->writes_to);
}

static void say_next_step(const restore_request *request, const restore_result *result)
{
    AUTO_FREE char *directory = text_shell_word(result->directory);
    AUTO_FREE char *start = server_command(result->directory, "start");
    if (result->state == SERVER_PLANNED)
        say("This was a dry run, and nothing was changed.");
    else if (new_server_is_patronis(&request->server))
        say("Patroni configures and starts it.");
    else if (result->state == SERVER_STOPPED)
        say("Start it with: %s", start);
    else if (result->state == SERVER_PROMOTED)
        say("The server is running on port %s, on timeline %u.", result->port.text, result->timeline);
    else
        say("The server takes queries on port %s, and %s. To make it writable: wal-c promote %s",
            result->port.text,
            result->state == SERVER_PAUSED     ? "is paused at the target"
            : request->server.upstream.primary ? "follows the archive and then its primary"
                                               : "follows the archive",
            directory);
}

static void say_data_arrival(const restore_result *result)
{
    AUTO_FREE char *directory = text_shell_word(result->directory);
    if (result->state == SERVER_PLANNED || result->data == DATA_FIRST)
        return;
    if (result->data == DATA_THIN)
        say("It is thin: it fetches from the archive only what is read. To make it whole: wal-c fill %s",
            directory);
    else
        say("Its data arrives while it runs, what it asks for first. To watch that: wal-c fill %s",
            directory);
}

void report_recovery(const invocation *call, const restore_request *request, const restore_result *result)
{
    double seconds = clock_elapsed() - call->started;
    if (call->json) {
        report_json(request, result, seconds);
        return;
    }
    AUTO_FREE char *plan = describe_plan(request, result);
    AUTO_FREE char *target = target_describe(&request->goal.target);
    const wal_ending *ending = &result->ending;
    bool replayed = result->state == SERVER_PROMOTED || result->state == SERVER_PAUSED;
    if (result->state == SERVER_PLANNED)
        say("Plan: %s.", plan);
    else
        say("Restored %s from backup %s, for recovery to %s: %s, %s downloaded, in %s.", result->directory,
            result->backup.name, target, format_size(result->totals.bytes).text,
            format_size(result->totals.downloaded).text, format_duration(seconds).text);
    say_role(call, request, result);
    if (ending->last_commit)
        say("Last commit %s: %s at LSN %s.", replayed ? "recovered" : "to recover",
            format_when(ending->commit_time).text, format_lsn(ending->last_commit).text);
    else
        say("There is no commit in the WAL since LSN %s.", format_lsn(ending->searched_from).text);
    VEC_EACH (note, &result->missing)
        say("Not restored: %s.", *note);
    say_host_findings(&result->findings);
    if (result->state == SERVER_STOPPED && config_changes_pick_port(&request->server.changes))
        say("It will listen on port %s.", result->port.text);
    say_next_step(request, result);
    say_data_arrival(result);
}
