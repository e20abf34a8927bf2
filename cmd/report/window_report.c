#include "cmd/report/window_report.h"

#include "base/when.h"
#include "cmd/cli/output.h"

json_t *json_window_bounds(const recovery_window *window)
{
    bool timed = window_has_times(window);
    return json_pack("{so so so so}", "from_time", json_time(timed ? window->first->finish_time : 0),
                     "from_lsn", json_lsn(window->first->finish), "to_time",
                     json_time(timed ? window->complete_until : 0), "to_lsn",
                     json_lsn(window->last_position));
}

json_t *json_windows(const recovery_windows *windows)
{
    json_t *list = json_array();
    VEC_EACH (window, windows) {
        json_t *row = json_pack("{sI so}", "timeline", (json_int_t)window->timeline->id, "backup_name",
                                json_text(window->first->name));
        json_object_update_new(row, json_window_bounds(window));
        json_array_append_new(list, row);
    }
    return list;
}

static void say_window(const recovery_window *window)
{
    timeline_id id = window->timeline->id;
    if (window_has_times(window))
        say("  timeline %u from %s to %s", id, format_when(window->first->finish_time).text,
            format_when(window_end_time(window)).text);
    else
        say("  timeline %u from the end of %s to LSN %s", id, window->first->name,
            format_lsn(window->last_position).text);
}

void say_windows(const recovery_windows *windows)
{
    VEC_EACH (window, windows)
        say_window(window);
}
