#include "base/when.h"
#include "cmd/cli/command.h"
#include "cmd/cli/output.h"
#include "cmd/report/window_report.h"
#include "upkeep/repair/repair.h"

typedef struct {
    verify_request request;
    bool repairs;
} arguments;

static const option options[] = {
    {"NAME", 0, OPTION_TEXT, offsetof(arguments, request.backup), .positional = true,
     .help = "only this backup, or LATEST, with its chain and the WAL that makes it consistent"},
    {"quick", 0, OPTION_SWITCH, offsetof(arguments, request.quick),
     .help = "check only that the objects are there, with their sizes"},
    {"repair", 0, OPTION_SWITCH, offsetof(arguments, repairs),
     .help = "replace what is damaged or missing by a good copy from a mirror, or by an older version"},
    {0},
};

static json_t *json_result(const verify_result *result, bool quick, double seconds)
{
    json_t *found = json_array(), *lost = json_array();
    VEC_EACH (item, &result->damage)
        json_array_append_new(found,
                              json_pack("{ss so so}", "kind", item->is_backup ? "backup" : "wal", "object",
                                        json_text(item->object), "problem", json_text(item->problem)));
    VEC_EACH (window, &result->cost.lost)
        json_array_append_new(
            lost, json_pack("{sI so so so so}", "timeline", (json_int_t)window->range.timeline, "from_time",
                            json_time(window->from_time), "from_lsn", json_lsn(window->range.begin),
                            "to_time", json_time(window->to_time), "to_lsn", json_lsn(window->range.end)));
    bool ok = result->damage.count == 0;
    return json_pack("{sb sb so so so so so so so sf}", "ok", ok, "quick", quick, "backups",
                     json_u64(result->backups), "wal_objects", json_u64(result->wal_objects), "damage", found,
                     "lost_backups", json_strings(&result->cost.backups), "lost_windows", lost, "windows",
                     ok ? json_null() : json_windows(&result->cost.remaining), "unchecked",
                     json_strings(&result->unchecked), "seconds", seconds);
}

static label describe_point(lsn position, instant time)
{
    return time ? format_when(time) : label_of("LSN %s", format_lsn(position).text);
}

static void say_damage(const verify_result *result, bool has_tried_repair)
{
    const damage_cost *cost = &result->cost;
    say("Damaged:");
    VEC_EACH (item, &result->damage)
        say("  %s%s: %s", item->is_backup ? "backup " : "", item->object, item->problem);
    if (cost->backups.count > 0)
        say("Backups that cannot be restored:");
    VEC_EACH (name, &cost->backups)
        say("  %s", *name);
    say(cost->lost.count > 0 ? "What cannot be recovered:" : "No recovery window is known to be lost.");
    VEC_EACH (window, &cost->lost)
        say("  timeline %u from %s to %s", window->range.timeline,
            describe_point(window->range.begin, window->from_time).text,
            describe_point(window->range.end, window->to_time).text);
    say(cost->remaining.count > 0 ? "What can still be recovered:" : "Nothing can be recovered.");
    say_windows(&cost->remaining);
    say("%s Otherwise take a full backup now.",
        has_tried_repair
            ? "No good copy was found. Put the objects back if there is one elsewhere."
            : "Put the objects back if there is a copy; --repair looks in mirrors and older versions.");
}

static void say_result(const verify_result *result, const arguments *given, double seconds)
{
    VEC_EACH (sentence, &result->unchecked)
        say("Not checked: %s.", *sentence);
    if (result->damage.count > 0)
        say_damage(result, given->repairs);
    else
        say("%zu backup%s and %zu WAL file%s are %s; checked in %s.", result->backups,
            result->backups == 1 ? "" : "s", result->wal_objects, result->wal_objects == 1 ? "" : "s",
            given->request.quick ? "all there" : "sound", format_duration(seconds).text);
}

static json_t *with_mended(json_t *result, const mended_objects *mended)
{
    json_t *objects = json_array();
    VEC_EACH (item, mended)
        json_array_append_new(objects, json_pack("{so so}", "object", json_text(item->object), "from",
                                                 json_text(item->source)));
    json_object_set_new(result, "mended", objects);
    return result;
}

static err *run(invocation *call)
{
    const arguments *given = call->arguments;
    const verify_request *request = &given->request;
    AUTO_VERIFY_RESULT verify_result result = {0};
    AUTO_MENDED mended_objects mended = {0};
    err *e = given->repairs ? archive_repair(call->archive, request, &result, &mended)
                            : archive_verify(call->archive, request, &result);
    if (!call->json && mended.count > 0)
        say("Mended %zu object%s.", mended.count, mended.count == 1 ? "" : "s");
    double seconds = clock_elapsed() - call->started;
    if (!e && call->json)
        say_json(with_mended(json_result(&result, request->quick, seconds), &mended), 0);
    else if (!e)
        say_result(&result, given, seconds);
    if (result.damage.count > 0)
        call->exit_code = EXIT_DAMAGED;
    return e;
}

const command verify_command = {
    .name = "verify",
    .group = "Know",
    .summary = "read the archive back, and say what any damage costs",
    .details =
        "Checks every backup's pages against its index, every WAL record's CRC, and that each timeline "
        "is continuous. It restores nothing. Where it may write, it records what it finds for other "
        "commands. A mirror is verified by itself, with --target-storage. Exits with 3 if damage remains, "
        "and "
        "with 1 if it cannot finish.",
    .example = "verify LATEST",
    .options = options,
    .arguments_size = sizeof(arguments),
    .settings = SETTINGS_NICE | SETTINGS_ENGINE,
    .has_json = true,
    .run = run,
};
