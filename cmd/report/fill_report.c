#include "cmd/report/fill_report.h"

#include <inttypes.h>

#include "cmd/cli/output.h"
#include "fillmap/names.h"

json_t *json_fill(const fill_view *fill)
{
    const fill_status *status = &fill->status;
    if (!fill->is_unfinished)
        return json_null();
    json_t *object =
        json_pack("{so sb}", "directory", json_text(fill->directory), "server_running", fill->server_runs);
    if (fill->is_known)
        json_object_update_new(
            object,
            json_pack("{so sb sb so so so so sf so}", "backup_name", json_text(status->backup.text), "thin",
                      status->is_thin, "filler_running", status->has_filler, "size", json_u64(status->bytes),
                      "missing", json_u64(status->missing_bytes), "downloaded", json_u64(status->downloaded),
                      "waits", json_u64(status->waits), "waited_seconds", status->waited_seconds, "problem",
                      json_text(*status->problem ? status->problem : NULL)));
    return object;
}

static void say_figures(const fill_view *fill)
{
    const fill_status *status = &fill->status;
    uint64_t present = status->bytes - MIN(status->missing_bytes, status->bytes);
    say("%s is %s of backup %s", fill->directory,
        status->is_thin ? "a thin copy" : "an unfinished instant restore", status->backup.text);
    say("present:       %s of %s (%u%%)", format_size(present).text, format_size(status->bytes).text,
        status->bytes ? (unsigned)(100.0 * (double)present / (double)status->bytes) : 100);
    if (status->has_filler)
        say("filler:        running, and has downloaded %s", format_size(status->downloaded).text);
    else
        say("filler:        not running");
    if (*status->problem)
        say("problem:       %s", status->problem);
    if (fill->server_runs)
        say("server:        running, and has waited for a page %" PRIu64 " time%s, %s in all", status->waits,
            status->waits == 1 ? "" : "s", format_duration(status->waited_seconds).text);
}

void say_fill(const fill_view *fill)
{
    if (!fill->is_unfinished)
        return;
    if (fill->is_known)
        say_figures(fill);
    else
        say("%s is an unfinished instant restore or a thin copy", fill->directory);
    if (!fill->server_runs) {
        say("server:        stopped; a start must have " FILL_LIBRARY " in shared_preload_libraries,");
        say("               or it fails with a PANIC about \"" FILL_SERVER_GUARD "\"");
    }
    say("%s", "");
}
