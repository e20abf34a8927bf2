#include "upkeep/inspect/segments.h"

#include "backup/catalog/permanence.h"
#include "base/log.h"
#include "upkeep/setup/probe.h"
#include "wal/timeline/gaps.h"

err *segments_load(archive *a, lineage *out)
{
    AUTO_LISTING store_listing wal = {0};
    AUTO_LISTING store_listing backups = {0};
    *out = (lineage){.archive = a, .tree.segment_size = USUAL_SEGMENT_SIZE};
    TRY(store_list(archive_store(archive_main(a)), &(store_query){.prefix = WAL_FOLDER, .limit = 1}, &wal));
    if (wal.count == 0)
        TRY(store_list(archive_store(archive_main(a)), &(store_query){.prefix = BACKUP_FOLDER, .limit = 1},
                       &backups));
    return wal.count + backups.count > 0 ? lineage_load(a, TIMELINES_WITH_WAL, out) : NULL;
}

static err *ask(session *server, wal_head *out)
{
    /* After a promotion, the last checkpoint's timeline is the old one for minutes. */
    static const char on_primary[] =
        "SELECT position, ('x' || left(pg_walfile_name(position), 8))::bit(32)::bigint "
        "FROM pg_current_wal_lsn() AS now (position)";
    static const char on_standby[] =
        "SELECT pg_last_wal_replay_lsn(), greatest(timeline_id, min_recovery_end_timeline) "
        "FROM pg_control_checkpoint(), pg_control_recovery()";
    AUTO_ROWS PGresult *rows = NULL;
    bool is_standby = false;
    TRY(session_in_recovery(server, &is_standby));
    TRY(session_query(server, is_standby ? on_standby : on_primary, NULL, &rows));
    out->timeline = (timeline_id)strtoul(PQgetvalue(rows, 0, 1), NULL, 10);
    return parse_lsn(PQgetvalue(rows, 0, 0), &out->position);
}

err *segments_ask_server(const char *data_directory, const connection_config *config, wal_head *out)
{
    session *server = NULL;
    TRY(setup_connect(data_directory, config, &server));
    err *e = ask(server, out);
    session_close(server);
    return e;
}

/* A permanent backup, and one whose later WAL was expired on purpose, promise no unbroken WAL. */
static err *find_oldest(const lineage *model, const history *h, const backup_info **out)
{
    VEC_EACH (backup, &model->backups) {
        bool permanent = false;
        if (!backup_lies_on(backup, h) || timeline_reach(&model->tree, h, backup->start).expired)
            continue;
        TRY(err_ignore(ERR_NOT_FOUND, backup_is_permanent(backup->home, backup->name, &permanent)));
        if (!permanent) {
            *out = backup;
            return NULL;
        }
    }
    log_warning("no backup leads to timeline %u, so the check starts at the first segment",
                history_timeline(h));
    return NULL;
}

static err *find_start(const lineage *model, const history *h, const char *name, const backup_info **out)
{
    if (!name)
        return find_oldest(model, h, out);
    TRY(lineage_find_backup(model, name, out));
    return backup_lies_on(*out, h) ? NULL
                                   : err_new(ERR_INVALID, "backup %s does not lie in the past of timeline %u",
                                             (*out)->name, history_timeline(h));
}

/* The longest stretch that ends at `end`, lies on one timeline, and is all there or all missing. */
static segment_stretch stretch_before(const timeline_tree *tree, const history *h, lsn end)
{
    timeline_id id = history_segment_owner(h, end - tree->segment_size, tree->segment_size);
    lsn begin = segment_start(history_find(h, id)->begin, tree->segment_size);
    const timeline *t = timeline_tree_find(tree, id);
    for (size_t i = t ? t->runs.count : 0; i-- > 0;) {
        wal_run run = t->runs.items[i];
        if (run.begin < end && run.end >= end)
            return (segment_stretch){{id, MAX(begin, run.begin), end}, SEGMENTS_FOUND};
        if (run.begin < end)
            return (segment_stretch){{id, MAX(begin, run.end), end}, SEGMENTS_LOST};
    }
    return (segment_stretch){{id, begin, end}, SEGMENTS_LOST};
}

static lsn segments_back(lsn from, uint64_t count, uint32_t segment_size)
{
    return from - MIN(from, count * segment_size);
}

/* GAP_NONE if the archive's records say nothing about the stretch. WAL-G's counts of segments then decide. */
static gap_kind recorded_verdict(const timeline_tree *tree, wal_range missing)
{
    const timeline *t = timeline_tree_find(tree, missing.timeline);
    if (!t)
        return GAP_NONE;
    wal_gap gap = gap_judge(tree, t, timeline_held_until(t, missing.begin, tree->segment_size), NULL);
    return gap.is_presumed ? GAP_NONE : gap.kind;
}

/* Newest first. */
static void walk_back(const timeline_tree *tree, const history *h, const integrity_request *request, lsn stop,
                      integrity_report *out)
{
    uint32_t size = tree->segment_size;
    lsn end = segment_start(MAX(request->head.position, 1) - 1, size);
    lsn delayed_from = segments_back(end, request->delayed, size);
    lsn uploading_from = segments_back(delayed_from, request->uploading, size);
    while (end > stop) {
        segment_stretch s = stretch_before(tree, h, end);
        s.range.begin = MAX(s.range.begin, stop);
        gap_kind verdict = s.state == SEGMENTS_FOUND ? GAP_NONE : recorded_verdict(tree, s.range);
        if (s.state == SEGMENTS_FOUND && end > delayed_from) {
            delayed_from = end - size;
            uploading_from = segments_back(delayed_from, request->uploading, size);
        } else if (verdict == GAP_IN_FLIGHT) {
            s.state = SEGMENTS_UPLOADING;
        } else if (s.state != SEGMENTS_FOUND && verdict != GAP_LOST && end > uploading_from) {
            s.state = end > delayed_from ? SEGMENTS_DELAYED : SEGMENTS_UPLOADING;
            s.range.begin = MAX(s.range.begin, end > delayed_from ? delayed_from : uploading_from);
        }
        VEC_PUSH(&out->stretches, s);
        end = s.range.begin;
    }
}

static int compare_stretches(const void *a, const void *b)
{
    return COMPARE(((const segment_stretch *)a)->range.begin, ((const segment_stretch *)b)->range.begin);
}

err *segments_check_integrity(const lineage *model, const integrity_request *request, integrity_report *out)
{
    const timeline *current = timeline_tree_find(&model->tree, request->head.timeline);
    history_span alone = {request->head.timeline, 0, LSN_NEVER};
    const history *h = current ? &current->history : &(history){&alone, 1, 1};
    const backup_info *backup = NULL;
    uint32_t size = model->tree.segment_size;
    *out = (integrity_report){VERDICT_OK};
    TRY(find_start(model, h, request->backup, &backup));
    walk_back(&model->tree, h, request, backup ? segment_start(backup->start, size) : size, out);
    VEC_SORT(&out->stretches, compare_stretches);

    /* With no backup, what is missing before the first segment may never have been meant to be there. */
    bool needed = backup != NULL;
    VEC_EACH (s, &out->stretches) {
        needed |= s->state == SEGMENTS_FOUND;
        if (s->state == SEGMENTS_LOST && needed)
            out->verdict = VERDICT_FAILURE;
        else if (s->state != SEGMENTS_FOUND && out->verdict == VERDICT_OK)
            out->verdict = VERDICT_WARNING;
    }
    wal_reach reach = backup ? timeline_reach(&model->tree, h, backup->start) : (wal_reach){0};
    if (reach.kind == GAP_UNREPLAYABLE && reach.end < request->head.position) {
        log_and_free(LOG_WARNING, gap_error(&model->tree, h, &reach));
        out->verdict = VERDICT_FAILURE;
    }
    return NULL;
}

segments_verdict segments_check_timeline(const lineage *model, timeline_id current, timeline_id *highest)
{
    *highest = 0;
    VEC_EACH (t, &model->tree.timelines)
        if (t->has_history_file || t->runs.count > 0)
            *highest = t->id;
    return *highest == 0 ? VERDICT_WARNING : *highest == current ? VERDICT_OK : VERDICT_FAILURE;
}
