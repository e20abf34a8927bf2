#include "wal/timeline/gaps.h"

#include <inttypes.h>

#include "base/text.h"
#include "wal/objects/stamp.h"

void gap_list_free(gap_list *gaps)
{
    VEC_FREE(gaps);
}

void timeline_holes(const timeline_tree *tree, const timeline *t, bool from_fork, lsn until, wal_ranges *out)
{
    uint32_t size = tree->segment_size;
    wal_run extent = timeline_extent(t);
    lsn first = segment_start(VEC_LAST(&t->history)->begin, size);
    if (!from_fork && !extent.end)
        return;
    /* The open segment is no hole, unless it has a tail that its other tails do not reach. */
    lsn known = timeline_known_end(t), open = segment_start(known, size);
    bool is_torn = known > timeline_held_until(t, open, size);
    until = MAX(segment_start(MAX(until, timeline_last_fork(tree, t)), size), is_torn ? open + size : open);
    wal_ranges_add(out, (wal_range){t->id, from_fork ? first : extent.begin, until});
    VEC_EACH (run, &t->runs)
        wal_ranges_remove(out, (wal_range){t->id, run->begin, run->end});
    VEC_EACH (run, &t->tails)
        if (run->end - run->begin == size)
            wal_ranges_remove(out, (wal_range){t->id, run->begin, run->end});
}

static const hole_evidence *evidence_at(const timeline *t, lsn position)
{
    VEC_EACH (evidence, &t->evidence)
        if (evidence->hole.begin <= position && position < evidence->hole.end)
            return evidence;
    return NULL;
}

/* Whether any record says that the sender was done with the WAL at `position`. */
static bool was_sent(const timeline *t, lsn position)
{
    VEC_EACH (evidence, &t->evidence)
        if (evidence->whole_until > position)
            return true;
    return t->deleted_until > position || (t->whole_marks.count > 0 && *VEC_LAST(&t->whole_marks) > position);
}

/* Whether all the senders of what follows the hole said what they had in flight. */
static bool is_recorded_from(const timeline *t, const hole_evidence *first)
{
    for (const hole_evidence *evidence = first; evidence && evidence <= VEC_LAST(&t->evidence); evidence++)
        if (!evidence->is_recorded)
            return false;
    return first != NULL;
}

static bool lacks(const timeline_tree *tree, const timeline *t, lsn within)
{
    lsn start = segment_start(within, tree->segment_size);
    return timeline_held_until(t, start, tree->segment_size) < start + tree->segment_size;
}

/*
 * Whether the hole is WAL that was never meant to be archived. A server that does not archive leaves only the
 * WAL of its backups, including failed and deleted ones, and the stamps of that WAL say so. Without stamps we
 * go by the backups' sentinels. A standby that does not archive may have a primary that does, so a standby's
 * backups count only if there is one on each side of the hole.
 */
static bool was_never_archived(const timeline_tree *tree, const timeline *t, lsn position,
                               const hole_evidence *evidence, bool is_live)
{
    uint32_t size = tree->segment_size;
    lsn start = segment_start(position, size), resumes = timeline_resumes(t, start + size);
    bool archiver_follows = evidence ? evidence->whole_until > position : is_live && !resumes;
    if (evidence && evidence->unarchived && !archiver_follows)
        return true;

    const backup_extent *last = NULL, *next = NULL;
    VEC_EACH (backup, &tree->backups) {
        if (backup->finish_timeline == t->id && backup->finish <= start + size)
            last = backup;
        if (!next && backup->timeline == t->id && backup->start >= start + size)
            next = backup;
    }
    bool after = last && last->unarchived &&
                 (lacks(tree, t, last->finish) || lacks(tree, t, round_up(last->finish, size)));
    /* The server began to archive. What it wrote until then is no loss once it has another backup. */
    if (archiver_follows)
        return after && !last->from_standby && round_up(last->finish, size) == start && next;
    bool before = next && next->unarchived && lacks(tree, t, segment_start(next->start, size) - size);
    return (after && (before || !last->from_standby)) ||
           (before && !next->from_standby && segment_start(next->start, size) == resumes);
}

bool hole_is_near_head(const timeline *t, lsn start, uint32_t segment_size)
{
    return timeline_extent(t).end <= start + UPLOAD_AHEAD_WINDOW * (lsn)segment_size;
}

/* The first rule that applies decides. Only the last ones, for WAL without stamps, presume anything. */
static gap_kind judge(const timeline_tree *tree, const timeline *t, lsn position, const live_server *live,
                      bool *is_presumed)
{
    uint32_t size = tree->segment_size;
    lsn start = segment_start(position, size), last_fork = timeline_last_fork(tree, t);
    const hole_evidence *evidence = evidence_at(t, start);
    const history_span *span = live ? history_find(live->history, t->id) : NULL;
    bool is_live = span && position < span->end;
    if (wal_ranges_hold(&tree->expired, t->id, start))
        return GAP_EXPIRED;
    if ((is_live && position >= live->sends_from) || (evidence && evidence->has_arrived))
        return GAP_IN_FLIGHT;
    if (was_never_archived(tree, t, position, evidence, is_live))
        return GAP_ABANDONED;
    if (is_live || was_sent(t, position) || last_fork >= start + size)
        return GAP_LOST;
    bool is_proved = is_recorded_from(t, evidence);
    *is_presumed = !is_proved;
    if (!is_proved && !hole_is_near_head(t, start, size))
        return GAP_LOST;
    /* A successor has forked before the hole, so nobody waits for it any more. */
    return last_fork > 0 ? GAP_ABANDONED : GAP_IN_FLIGHT;
}

wal_gap gap_judge(const timeline_tree *tree, const timeline *t, lsn position, const live_server *live)
{
    lsn start = segment_start(position, tree->segment_size);
    wal_gap gap = {.range = {t->id, start, start + tree->segment_size}};
    gap.kind = judge(tree, t, position, live, &gap.is_presumed);
    return gap;
}

/* Where the verdict on a hole may change. */
static lsn next_boundary(const timeline_tree *tree, wal_range hole, const live_server *live)
{
    lsn sends_from = live ? segment_start(live->sends_from, tree->segment_size) : 0;
    lsn end = sends_from > hole.begin ? MIN(hole.end, sends_from) : hole.end;
    VEC_EACH (range, &tree->expired)
        if (range->timeline == hole.timeline && range->end > hole.begin)
            end = MIN(end, range->begin > hole.begin ? range->begin : range->end);
    return MIN(hole.end, round_up(end, tree->segment_size));
}

static int compare_gaps(const void *a, const void *b)
{
    return lsn_compare(&((const wal_gap *)a)->range.begin, &((const wal_gap *)b)->range.begin);
}

void gaps_of_timeline(const timeline_tree *tree, const timeline *t, bool from_fork, const live_server *live,
                      gap_list *out)
{
    uint32_t size = tree->segment_size;
    const history_span *span = live ? history_find(live->history, t->id) : NULL;
    AUTO_WAL_RANGES wal_ranges holes = {0};
    AUTO_GAPS gap_list found = {0};
    timeline_holes(tree, t, from_fork, span ? MIN(span->end, live->sends_from) : 0, &holes);
    VEC_EACH (hole, &holes) {
        for (wal_range rest = *hole; rest.begin < rest.end; rest.begin = VEC_LAST(&found)->range.end) {
            wal_gap gap = gap_judge(tree, t, timeline_held_until(t, rest.begin, size), live);
            gap.range = (wal_range){t->id, rest.begin, next_boundary(tree, rest, span ? live : NULL)};
            VEC_PUSH(&found, gap);
        }
    }
    VEC_EACH (record, &t->minimal)
        VEC_PUSH(&found, (wal_gap){GAP_UNREPLAYABLE, {t->id, *record, round_up(*record + 1, size)}});
    VEC_SORT(&found, compare_gaps);
    VEC_EACH (gap, &found)
        VEC_PUSH(out, *gap);
}

char *gap_describe(const timeline_tree *tree, const wal_gap *gap)
{
    static const char *const states[] = {[GAP_NONE] = "absent",
                                         [GAP_IN_FLIGHT] = "not stored yet",
                                         [GAP_ABANDONED] = "left out on purpose",
                                         [GAP_EXPIRED] = "expired",
                                         [GAP_LOST] = "lost"};
    uint32_t size = tree->segment_size;
    label first = segment_name(gap->range.timeline, gap->range.begin, size);
    uint64_t count = (gap->range.end - gap->range.begin) / size;
    if (gap->kind == GAP_UNREPLAYABLE)
        return str_format("the WAL cannot be replayed past %s, in segment %s, because the server ran with "
                          "wal_level = minimal from there on",
                          format_lsn(gap->range.begin).text, first.text);
    if (count == 1)
        return str_format("WAL segment %s is %s", first.text, states[gap->kind]);
    return str_format("%" PRIu64 " WAL segments, from %s to %s, are %s", count, first.text,
                      segment_name(gap->range.timeline, gap->range.end - 1, size).text, states[gap->kind]);
}

err *unreplayable_error(timeline_id id, lsn record, uint32_t segment_size)
{
    AUTO_FREE char *why = gap_describe(&(timeline_tree){.segment_size = segment_size},
                                       &(wal_gap){GAP_UNREPLAYABLE, {id, record, record}});
    return err_new(ERR_CORRUPT, "%s", why);
}

err *gap_error(const timeline_tree *tree, const history *h, const wal_reach *reach)
{
    label missing = timeline_segment_name(tree, h, reach->end);
    timeline_id id =
        history_segment_owner(h, segment_start(reach->end, tree->segment_size), tree->segment_size);
    const timeline *t = timeline_tree_find(tree, id);
    if (reach->kind == GAP_UNREPLAYABLE)
        return unreplayable_error(id, reach->end, tree->segment_size);
    if (reach->resumes)
        return err_new(ERR_CORRUPT, "the archive has a gap: it lacks WAL segment %s but goes on at %s",
                       missing.text, timeline_segment_name(tree, h, reach->resumes).text);
    if (t && t->deleted_until > reach->end)
        return err_new(ERR_CORRUPT, "the archive has a gap: WAL segment %s was deleted from its end",
                       missing.text);
    return err_new(ERR_CORRUPT,
                   "the archive has a gap: it lacks WAL of segment %s that it once had, from %s on",
                   missing.text, format_lsn(reach->end).text);
}
