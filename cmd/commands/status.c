#include "cmd/command.h"
#include "cmd/commands/status_drawing.h"
#include "cmd/output.h"

static const option options[] = {{0}};

static json_t *json_run(const archive_status *status, const timeline *t, const wal_run *run)
{
    uint32_t size = status->model.tree.segment_size;
    return json_pack("{ss ss so}", "first_segment", segment_name(t->id, run->begin, size).text,
                     "last_segment", segment_name(t->id, run->end - 1, size).text, "segments",
                     json_u64((run->end - run->begin) / size));
}

static json_t *json_tails(const archive_status *status, const timeline *t)
{
    json_t *tails = json_array();
    uint32_t size = status->model.tree.segment_size;
    VEC_EACH (run, &t->tails)
        json_array_append_new(tails,
                              json_pack("{ss so}", "segment", segment_name(t->id, run->begin, size).text,
                                        "to_lsn", json_lsn(run->end)));
    return tails;
}

static json_t *json_timeline(const archive_status *status, const timeline *t)
{
    json_t *wal = json_array(), *gaps = json_array(), *backups = json_array(), *windows = json_array();
    json_t *expired = json_array();
    wal_gaps missing = {0}, intended = {0};
    lineage_gaps(&status->model, t, &missing, &intended);
    VEC_EACH (run, &t->runs)
        json_array_append_new(wal, json_run(status, t, run));
    VEC_EACH (gap, &missing)
        json_array_append_new(gaps, json_run(status, t, gap));
    VEC_EACH (gap, &intended)
        json_array_append_new(expired, json_run(status, t, gap));
    VEC_FREE(&missing);
    VEC_FREE(&intended);
    VEC_EACH (backup, &status->model.backups)
        if (backup->finish_timeline == t->id)
            json_array_append_new(
                backups,
                json_pack("{so so so so so so sb}", "backup_name", json_text(backup->name), "start_lsn",
                          json_lsn(backup->start), "finish_lsn", json_lsn(backup->finish), "finish_time",
                          json_time(backup->finish_time), "size", json_u64(backup->size), "stored_size",
                          json_u64(backup->stored_size), "restorable", status_is_restorable(status, backup)));
    VEC_EACH (window, &status->windows)
        if (window->timeline == t)
            json_array_append_new(
                windows, json_pack("{so so so so}", "from_time",
                                   json_time(window_has_times(window) ? window->first->finish_time : 0),
                                   "from_lsn", json_lsn(window->first->finish), "to_time",
                                   json_time(window_has_times(window) ? window->complete_until : 0), "to_lsn",
                                   json_lsn(window->last_position)));
    const history_span *parent = t->history.count > 1 ? VEC_LAST(&t->history) - 1 : NULL;
    return json_pack("{sI so so so so so so so so}", "id", (json_int_t)t->id, "parent",
                     parent ? json_integer(parent->timeline) : json_null(), "fork_lsn",
                     parent ? json_lsn(parent->end) : json_null(), "wal", wal, "tails", json_tails(status, t),
                     "gaps", gaps, "expired", expired, "backups", backups, "windows", windows);
}

static json_t *json_age(instant when)
{
    return when ? json_integer(MAX(clock_now() - when, 0) / MICROS_PER_SECOND) : json_null();
}

static json_t *json_status(const archive_status *status)
{
    const archive *a = status->archive;
    json_t *timelines = json_array(), *branches = json_array();
    VEC_EACH (t, &status->model.tree.timelines)
        if (!archive_inherits(a, t->id))
            json_array_append_new(timelines, json_timeline(status, t));
    VEC_EACH (branch, &status->branches)
        json_array_append_new(branches, json_status(*branch));
    return json_pack("{so so so so so so so so so so}", "archive", json_text(store_location(a->store)),
                     "branch", a->branch_name ? json_branch(&a->branch) : json_null(), "newest_backup_time",
                     json_time(status->newest_backup), "newest_backup_age_seconds",
                     json_age(status->newest_backup), "newest_wal_time", json_time(status->newest_wal),
                     "newest_wal_age_seconds", json_age(status->newest_wal), "backup_size",
                     json_u64(status->backup_bytes), "wal_size", json_u64(status->wal_bytes), "timelines",
                     timelines, "branches", branches);
}

static err *run(invocation *call)
{
    archive_status status;
    err *e = status_load(call->archive, &status);
    if (!e && call->json)
        say_json(json_status(&status), 0);
    else if (!e)
        draw_status(&status);
    status_free(&status);
    return e;
}

const command status_command = {
    .name = "status",
    .group = "Know",
    .summary = "draw the timelines and branches, and what can be recovered",
    .details =
        "Shows each timeline and branch with its backups, its gaps and the exact windows to which it can be "
        "recovered, the age of the newest backup and WAL, and the space used. It needs no server.",
    .example = "status",
    .options = options,
    .has_json = true,
    .run = run,
};
