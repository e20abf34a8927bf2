#include "cmd/report/hold_report.h"

#include "base/text.h"
#include "cmd/cli/output.h"

json_t *json_hold(const fill_hold *held)
{
    json_t *object = json_pack("{ss so so sb so}", "id", fill_hold_name(held->id).text, "backup_name",
                               json_text(held->backup), "branch", json_text(held->branch), "thin",
                               held->is_thin, "last_seen", json_time(held->last_seen));
    server_place_put(&held->place, object);
    return object;
}

json_t *json_holds(const fill_holds *holds)
{
    json_t *list = json_array();
    VEC_EACH (held, holds)
        json_array_append_new(list, json_hold(held));
    return list;
}

void say_holds(const fill_holds *holds)
{
    if (holds->count == 0)
        return;
    say("Unfinished directories hold these backups:");
    VEC_EACH (held, holds) {
        AUTO_FREE char *described = fill_hold_describe(held);
        AUTO_FREE char *holder = text_one_line(described);
        say("  %s  %s", fill_hold_name(held->id).text,
            held->backup ? held->backup : "EVERY BACKUP, since its record is damaged");
        say("    for %s, last seen %s", holder, format_instant_as(held->last_seen, "%F %T+00").text);
    }
    say("If a directory is gone for good, `wal-c delete hold ID` gives its hold up.");
    say("%s", "");
}
