#include "backup/restore/plan.h"

#include "base/log.h"

static label name_on(const lineage *model, const history *h, lsn position)
{
    uint32_t size = model->tree.segment_size;
    return segment_name(history_segment_owner(h, segment_start(position, size), size), position, size);
}

static err *check_reach(const lineage *model, const restore_request *request, recovery_plan *plan)
{
    const history *h = &plan->timeline->history;
    wal_reach reach = timeline_reach(&model->tree, h, plan->backup->start);
    plan->end = reach.end;
    if (reach.end < plan->backup->finish)
        return err_hint(err_new(ERR_CORRUPT, "backup %s needs WAL segment %s, which is not in the archive",
                                plan->backup->name, name_on(model, h, reach.end).text),
                        "put the segment back if there is a copy, or name an older backup with --backup");
    if (reach.gap && !request->accept_gap)
        return err_hint(
            err_new(ERR_CORRUPT, "the archive has a gap: it lacks WAL segment %s but goes on at %s",
                    name_on(model, h, reach.end).text, name_on(model, h, reach.resumes).text),
            "put the segment back if there is a copy; --accept-gap recovers up to %s and gives up "
            "all that follows",
            format_lsn(reach.end).text);
    if (reach.resumes)
        log_warning("the archive's WAL ends before %s; later segments, from %s, cannot be used",
                    name_on(model, h, reach.end).text, name_on(model, h, reach.resumes).text);
    return NULL;
}

err *recovery_plan_make(const lineage *model, const restore_request *request, recovery_plan *out)
{
    *out = (recovery_plan){.is_copy = request->as_copy};
    TRY(lineage_find_backup(model, request->backup ? request->backup : LATEST_BACKUP, &out->backup));
    out->timeline = VEC_LAST(&model->tree.timelines);
    if (!backup_lies_on(out->backup, &out->timeline->history))
        return err_new(ERR_INVALID, "backup %s does not lead to the newest timeline, %u", out->backup->name,
                       out->timeline->id);
    TRY(check_reach(model, request, out));
    /* Where the WAL ends before a fork, recovery stays on the ancestor. */
    VEC_EACH (span, &out->timeline->history) {
        if (span->end > out->end) {
            out->timeline = timeline_tree_find(&model->tree, span->timeline);
            break;
        }
    }
    return NULL;
}
