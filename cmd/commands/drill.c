#include "upkeep/drill/drill.h"

#include "base/log.h"
#include "cmd/cli/output.h"
#include "cmd/commands/recovery_options.h"
#include "cmd/report/host_report.h"
#include "cmd/report/recovery_report.h"

typedef struct {
    recovery_arguments recovery; /* first, for the shared options */
    bool random;
    const char *scratch;
    strings checks;
} arguments;

static const option options[] = {
    {"check", 0, OPTION_LIST, offsetof(arguments, checks), .value = "SQL",
     .help = "a query that must not fail or give false; may be repeated"},
    {"scratch", 0, OPTION_PATH, offsetof(arguments, scratch), .value = "DIR", .fallback = "/var/tmp",
     .help = "where the copy goes; it needs room for the cluster"},
    {"random", 0, OPTION_SWITCH, offsetof(arguments, random),
     .help = "stop at a random point that can be recovered"},
    TARGET_OPTIONS,
    PROGRAMS_OPTION,
    SET_OPTIONS(ARGUMENT(request.server.changes)),
    {0},
};

static void say_result(const drill_record *record)
{
    say("The drill passed: backup %s, recovered to %s, is sound.", record->backup, record->target);
    say("Recovery took %s: %s to download and %s to replay. The checks took %s.",
        format_duration(record->download_seconds + record->replay_seconds).text,
        format_duration(record->download_seconds).text, format_duration(record->replay_seconds).text,
        format_duration(record->check_seconds).text);
    if (record->seconds_at_risk >= 0)
        say("Losing the node now would cost at most %s of commits.",
            format_duration(record->seconds_at_risk).text);
}

static err *rehearse(invocation *call, restore_request *restore)
{
    const arguments *given = call->arguments;
    if (given->random &&
        (restore->goal.target.kind != TARGET_NONE || restore->goal.timeline || restore->goal.backup))
        return err_new(ERR_INVALID, "--random chooses the target, the timeline and the backup");
    drill_request request = {restore,
                             given->random,
                             given->scratch,
                             &given->checks,
                             {restore->server.connection, call->settings.values.data_directory}};
    drill_record record;
    host_findings findings = {0};
    err *e = drill_run(call->archive, &request, announce_plan, &record, &findings);
    if (call->json)
        say_json(drill_record_json(&record), 0);
    else if (!e)
        say_result(&record);
    if (!call->json && findings.count > 0) {
        say("A real restore on this host would meet the following in the configuration.");
        say_host_findings(&findings);
    }
    if (drill_record_has_refusal(&record))
        log_warning("a real restore on this host would be refused until its configuration is corrected");
    host_findings_free(&findings);
    drill_record_free(&record);
    return e;
}

static err *run(invocation *call)
{
    ((recovery_arguments *)call->arguments)->as_copy = true;
    return with_recovery_request(call, rehearse);
}

const command drill_command = {
    .name = "drill",
    .group = "Know",
    .summary = "restore into scratch space, check the result, and time it",
    .details =
        "Restores a copy, starts it with no network and no background jobs, runs pg_amcheck and your own "
        "checks, and removes it. Says what losing the node now would cost, and stores the result for "
        "`status`. -d names the database of the checks.",
    .example = "drill --check \"SELECT max(placed_at) > now() - interval '1 hour' FROM orders\"",
    .options = options,
    .arguments_size = sizeof(arguments),
    .settings = SETTINGS_ENGINE | SETTINGS_CONNECTION,
    .has_json = true,
    .run = run,
};
