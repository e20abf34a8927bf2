#include "upkeep/health/check.h"
#include "base/log.h"
#include "cmd/cli/command.h"
#include "cmd/cli/output.h"
#include "cmd/report/health_report.h"

typedef struct {
    check_request request;
    bool show_settings;
} arguments;

static const option options[] = {
    {"store-only", 0, OPTION_SWITCH, offsetof(arguments, request.store_only),
     .help = "check the store alone"},
    {"settings", 0, OPTION_SWITCH, offsetof(arguments, show_settings),
     .help = "only show the settings in force, and where each comes from"},
    {0},
};

static void show_settings(const invocation *call)
{
    const settings *s = &call->settings;
    json_t *rows = json_array();
    table shown = {.columns = 3};
    for (const option *o = settings_table; o->name; o++) {
        const setting_choice *choice = &s->chosen[o - settings_table];
        const char *value = !choice->text                        ? o->fallback
                            : setting_is_secret(o, choice->text) ? "(hidden)"
                                                                 : choice->text;
        if (!value)
            continue;
        table_add(&shown, "%s", o->name);
        table_add(&shown, "%s", value);
        table_add(&shown, "%s%s%s", choice->text ? choice->origin : "default",
                  choice->source == FROM_FILE ? " of " : "", choice->source == FROM_FILE ? s->file : "");
        json_array_append_new(rows, json_pack("{ss so so}", "name", o->name, "value", json_text(value),
                                              "source", json_text(*VEC_LAST(&shown.cells))));
    }
    if (call->json)
        say_json(json_incref(rows), 0);
    else {
        table_say(&shown);
        say("\nThe archive's policy outranks the defaults. `wal-c policy` shows it.");
    }
    AUTO_FREE char *ignored = strings_join(&s->ignored, ", ");
    if (s->ignored.count > 0)
        log_info("these only tune WAL-G, and are ignored: %s", ignored);
    json_decref(rows);
    strings_free(&shown.cells);
}

static void report(void *steps, health_state state, const char *step, const char *finding, const char *advice)
{
    const char *word = health_state_name(state);
    if (steps) {
        json_array_append_new(
            steps, json_pack("{ss ss so}", "step", step, "status", word, "finding", json_text(finding)));
        return;
    }
    say("%-8s %-10s %s", word, step, finding);
    if (advice)
        say("%-19s %s", "", advice);
}

static json_t *json_seconds(double seconds)
{
    return seconds < 0 ? json_null() : json_u64((uint64_t)seconds);
}

static err *run(invocation *call)
{
    arguments *given = call->arguments;
    if (given->show_settings) {
        show_settings(call);
        return NULL;
    }
    AUTO_JSON json_t *steps = call->json ? json_array() : NULL;
    given->request.health = health_request_from(&call->settings);
    given->request.report = report;
    given->request.context = steps;

    check_result result;
    err *e = check_archiving(call->archive, &given->request, &result);
    if (call->json)
        say_json(json_pack("{sb so sO so so so}", "ok", !e, "error", json_text(e ? err_message(e) : NULL),
                           "steps", steps, "conditions", json_conditions(&result.conditions),
                           "seconds_at_risk", json_seconds(result.seconds_at_risk), "pg_wal_lasts_seconds",
                           json_seconds(result.pg_wal_lasts_seconds)),
                 0);
    conditions_free(&result.conditions);
    return e;
}

const command check_command = {
    .name = "check",
    .group = "Set up",
    .summary = "prove that archiving works, and say what is at risk",
    .details =
        "Tries the store, has the server archive one segment, and reads that segment back. Then judges the "
        "archive's health, and exits with 1 if a restore would not bring back what you expect. It also says "
        "how much a lost node could lose, and how long pg_wal lasts if the store goes down.",
    .example = "check",
    .options = options,
    .arguments_size = sizeof(arguments),
    .settings = SETTINGS_CONNECTION | SETTINGS_WAITING,
    .has_json = true,
    .tries_the_store = true,
    .run = run,
};
