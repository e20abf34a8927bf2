#include "wal/timeline/timelines.h"

#include "wal/objects/expired.h"
#include "wal/objects/tail_assembly.h"
#include "wal/timeline/gap_evidence.h"
#include "wal/timeline/gaps.h"

/*
 * An ancestor that only a history file names is not added to a tree of this size. Each timeline holds its
 * whole ancestry, so one long history file could otherwise fill the memory.
 */
#define TIMELINES_TO_INFER 1000
/* Objects in each listing of a load with TIMELINES_ONLY. */
#define SKIMMED_OBJECTS 64

timeline *timeline_tree_find(const timeline_tree *tree, timeline_id id)
{
    return tree->timelines.count == 0 ? NULL
                                      : bsearch(&id, tree->timelines.items, tree->timelines.count,
                                                sizeof(timeline), timeline_id_compare);
}

timeline *timeline_tree_add(timeline_tree *tree, timeline_id id)
{
    timeline *t = timeline_tree_find(tree, id);
    if (t)
        return t;
    timeline added = {.id = id, .ends_at = LSN_NEVER};
    VEC_PUSH(&added.history, (history_span){id, 0, LSN_NEVER});
    VEC_PUSH(&tree->timelines, added);
    for (t = VEC_LAST(&tree->timelines); t > tree->timelines.items && t[-1].id > id; t--)
        *t = t[-1];
    *t = added;
    return t;
}

void timeline_add_segment(timeline *t, lsn start, uint32_t segment_size)
{
    if (t->runs.count > 0 && VEC_LAST(&t->runs)->end >= start)
        VEC_LAST(&t->runs)->end = start + segment_size;
    else
        VEC_PUSH(&t->runs, (wal_run){start, start + segment_size});
}

void timeline_add_minimal(timeline *t, lsn record)
{
    VEC_EACH (known, &t->minimal)
        if (*known == record)
            return;
    VEC_PUSH(&t->minimal, record);
    VEC_SORT(&t->minimal, lsn_compare);
}

/* The first run that ends after `position`, or NULL. */
static const wal_run *run_from(const timeline *t, lsn position)
{
    size_t low = 0, high = t ? t->runs.count : 0;
    while (low < high) {
        size_t middle = (low + high) / 2;
        if (t->runs.items[middle].end <= position)
            low = middle + 1;
        else
            high = middle;
    }
    return t && low < t->runs.count ? &t->runs.items[low] : NULL;
}

static bool has_whole(const timeline *t, lsn start)
{
    const wal_run *run = run_from(t, start);
    return run && run->begin <= start;
}

/* 0 if the segment has none. */
static lsn tails_end(const timeline *t, lsn start)
{
    VEC_EACH (run, &t->tails)
        if (run->begin == start)
            return run->end;
    return 0;
}

lsn timeline_held_until(const timeline *t, lsn start, uint32_t segment_size)
{
    return has_whole(t, start) ? start + segment_size : MAX(start, tails_end(t, start));
}

lsn timeline_resumes(const timeline *t, lsn start)
{
    const wal_run *run = run_from(t, start);
    if (run)
        return MAX(run->begin, start);
    return t->tails.count > 0 && VEC_LAST(&t->tails)->begin >= start ? VEC_LAST(&t->tails)->begin : 0;
}

lsn timeline_known_end(const timeline *t)
{
    lsn marked = t->whole_marks.count > 0 ? *VEC_LAST(&t->whole_marks) : 0;
    return MAX(MAX(timeline_extent(t).end, t->last_tail_end), MAX(marked, t->deleted_until));
}

lsn timeline_last_fork(const timeline_tree *tree, const timeline *t)
{
    lsn last_fork = 0;
    VEC_EACH (later, &tree->timelines) {
        const history_span *span = history_find(&later->history, t->id);
        if (later != t && span)
            last_fork = MAX(last_fork, span->end);
    }
    return last_fork;
}

wal_run timeline_extent(const timeline *t)
{
    wal_run extent =
        t->runs.count ? (wal_run){t->runs.items[0].begin, VEC_LAST(&t->runs)->end} : (wal_run){0};
    VEC_EACH (run, &t->tails)
        extent =
            (wal_run){extent.end ? MIN(extent.begin, run->begin) : run->begin, MAX(extent.end, run->end)};
    return extent;
}

static void note_last_tail(timeline *t, const tail_object *tail, uint32_t size)
{
    tail_object *last = t->last_tails.count > 0 ? VEC_LAST(&t->last_tails) : NULL;
    if (!last || last->begin < segment_start(tail->begin, size))
        VEC_PUSH(&t->last_tails, *tail);
    else if (tail->end >= last->end)
        *last = *tail;
}

static void add_tails(timeline_tree *tree, const tail_list *tails)
{
    VEC_EACH (tail, tails) {
        timeline *t = timeline_tree_add(tree, tail->timeline);
        t->stored_bytes += tail->size;
        t->last_stored = MAX(t->last_stored, tail->modified);
        t->last_tail_end = MAX(t->last_tail_end, tail->end);
        if (!has_whole(t, tail->begin))
            note_last_tail(t, tail, tree->segment_size);
        bool seen = t->tails.count > 0 && VEC_LAST(&t->tails)->begin == tail->begin;
        if (tail->begin % tree->segment_size != 0 || seen || has_whole(t, tail->begin))
            continue;
        VEC_PUSH(&t->tails,
                 (wal_run){tail->begin, tails_reach(tails, t->id, tail->begin, tree->segment_size)});
    }
}

static void add_object(timeline_tree *tree, const wal_object *object, timeline_detail detail)
{
    timeline *t = timeline_tree_add(tree, object->name.timeline);
    lsn start = wal_name_start(&object->name, tree->segment_size);
    t->has_history_file |= object->name.kind == WAL_TIMELINE_HISTORY;
    if (detail == TIMELINES_ONLY || start == LSN_NEVER)
        return;
    t->stored_bytes += object->size;
    t->last_stored = MAX(t->last_stored, object->modified);
    if (object->name.kind == WAL_SEGMENT)
        timeline_add_segment(t, start, tree->segment_size);
    else if (object->name.kind == WAL_PARTIAL)
        VEC_PUSH(&t->partials, start);
}

/* A mark alone does not make a timeline. */
static void add_mark(timeline_tree *tree, const wal_mark *mark)
{
    timeline *t = timeline_tree_find(tree, mark->segment.timeline);
    lsn position = wal_mark_position(mark, tree->segment_size);
    if (!t || position == LSN_NEVER)
        return;
    t->stored_bytes += mark->size;
    if (mark->kind == MARK_MINIMAL)
        timeline_add_minimal(t, position);
    else
        VEC_PUSH(&t->whole_marks, position);
}

void timeline_tree_add_listed(timeline_tree *tree, const wal_objects *objects, const wal_marks *marks,
                              const tail_list *tails)
{
    VEC_EACH (object, objects)
        add_object(tree, object, TIMELINES_WITH_WAL);
    add_tails(tree, tails);
    VEC_EACH (mark, marks)
        add_mark(tree, mark);
}

static err *list_wal(archive *a, timeline_tree *tree)
{
    AUTO_TAILS tail_list tails = {0};
    AUTO_WAL_OBJECTS wal_objects objects = {0};
    wal_marks marks = {0};
    /* Tails first, so that a segment which replaces them meanwhile shows in one listing or the other. */
    TRY(tails_list_all(a, &tails));
    err *e = wal_objects_list_with_marks(a, "", 0, &objects, &marks);
    timeline_tree_add_listed(tree, &objects, &marks, &tails);
    VEC_FREE(&marks);
    return e;
}

static err *list_timelines(archive *a, timeline_tree *tree)
{
    /* A timeline's history sorts before its segments, so its first object says all that the tree needs. */
    for (label from = {""};;) {
        AUTO_WAL_OBJECTS wal_objects objects = {0};
        TRY(wal_objects_list(a, from.text, SKIMMED_OBJECTS, &objects));
        VEC_EACH (object, &objects)
            add_object(tree, object, TIMELINES_ONLY);
        if (objects.count < SKIMMED_OBJECTS || VEC_LAST(&objects)->name.timeline == UINT32_MAX)
            return NULL;
        from = label_of("%08X", VEC_LAST(&objects)->name.timeline + 1);
    }
}

static err *load_history(void *a, size_t index, void *timelines)
{
    timeline *t = (timeline *)timelines + index;
    if (!t->has_history_file || archive_inherits(a, t->id))
        return NULL;
    history loaded;
    TRY(wal_object_history(a, t->id, &loaded));
    history_free(&t->history);
    t->history = loaded;
    return NULL;
}

/* A history file also gives the histories of the ancestors it names. */
static void infer_ancestors(timeline_tree *tree, timeline_id descendant)
{
    history known = timeline_tree_find(tree, descendant)->history;
    for (size_t length = 1; length < known.count; length++) {
        timeline_id id = known.items[length - 1].timeline;
        timeline *ancestor = tree->timelines.count < TIMELINES_TO_INFER ? timeline_tree_add(tree, id)
                                                                        : timeline_tree_find(tree, id);
        if (!ancestor || ancestor->has_history_file || ancestor->history.count > 1)
            continue;
        ancestor->history.count = 0;
        for (size_t i = 0; i < length; i++)
            VEC_PUSH(&ancestor->history, known.items[i]);
        VEC_LAST(&ancestor->history)->end = LSN_NEVER;
    }
}

static void inherit(timeline_tree *tree, const timeline *original, lsn until, lsn fork)
{
    timeline *t = timeline_tree_add(tree, original->id);
    t->has_history_file = original->has_history_file;
    t->ends_at = MIN(original->ends_at, fork);
    t->history.count = 0;
    VEC_EACH (span, &original->history)
        VEC_PUSH(&t->history, *span);
    VEC_EACH (run, &original->runs)
        if (run->begin < until)
            VEC_PUSH(&t->runs, (wal_run){run->begin, MIN(run->end, round_up(until, tree->segment_size))});
    VEC_EACH (partial, &original->partials)
        if (*partial < until)
            VEC_PUSH(&t->partials, *partial);
    VEC_EACH (run, &original->tails)
        if (run->begin < until)
            VEC_PUSH(&t->tails, (wal_run){run->begin, MIN(run->end, fork)});
    VEC_EACH (record, &original->minimal)
        if (*record < until)
            VEC_PUSH(&t->minimal, *record);
    VEC_EACH (evidence, &original->evidence)
        if (evidence->hole.begin < until)
            VEC_PUSH(&t->evidence, *evidence);
}

/* One unbroken run, the usual case, costs no request. */
static err *load_expired(archive *a, timeline_tree *tree)
{
    const timeline *first = tree->timelines.items;
    if (tree->timelines.count == 0 ||
        (tree->timelines.count == 1 && first->runs.count + first->tails.count < 2))
        return NULL;
    return expiry_record_add_wal(a, &tree->expired);
}

static err *load_own(archive *a, timeline_detail detail, timeline_tree *out)
{
    bool with_wal = detail == TIMELINES_WITH_WAL;
    err *e = with_wal ? list_wal(a, out) : list_timelines(a, out);
    if (!e)
        e = run_for_each(archive_engine(a)->size.download_connections, out->timelines.items,
                         out->timelines.count, load_history, a);
    if (!e && with_wal)
        e = load_expired(a, out);
    for (size_t i = 0; !e && i < out->timelines.count; i++)
        infer_ancestors(out, out->timelines.items[i].id);
    if (!e && with_wal)
        e = gap_evidence_read(a, out);
    if (e)
        timeline_tree_free(out);
    return e;
}

err *timeline_tree_load_branch(archive *a, timeline_detail detail, const timeline_tree *parent,
                               timeline_tree *out)
{
    *out = (timeline_tree){.segment_size = parent->segment_size};
    VEC_EACH (span, &archive_branch(a)->inherited) {
        const timeline *original = timeline_tree_find(parent, span->timeline);
        if (original)
            inherit(out, original, span->end, branch_fork(archive_branch(a)));
        VEC_EACH (range, &parent->expired)
            if (range->timeline == span->timeline)
                wal_ranges_add(&out->expired,
                               (wal_range){range->timeline, range->begin, MIN(range->end, span->end)});
    }
    return load_own(a, detail, out);
}

err *timeline_tree_load(archive *a, timeline_detail detail, timeline_tree *out)
{
    cluster_identity owner;
    *out = (timeline_tree){0};
    TRY(archive_owner(a, &owner));
    out->segment_size = owner.segment_size ? owner.segment_size : USUAL_SEGMENT_SIZE;
    if (!archive_parent(a))
        return load_own(a, detail, out);
    AUTO_TIMELINE_TREE timeline_tree parent = {0};
    TRY(timeline_tree_load(archive_parent(a), detail, &parent));
    return timeline_tree_load_branch(a, detail, &parent, out);
}

void timeline_tree_free(timeline_tree *tree)
{
    VEC_EACH (t, &tree->timelines) {
        history_free(&t->history);
        VEC_FREE(&t->runs);
        VEC_FREE(&t->partials);
        VEC_FREE(&t->tails);
        VEC_FREE(&t->last_tails);
        VEC_FREE(&t->whole_marks);
        VEC_FREE(&t->minimal);
        VEC_FREE(&t->evidence);
    }
    VEC_FREE(&tree->backups);
    VEC_FREE(&tree->timelines);
    wal_ranges_free(&tree->expired);
}

static bool has_partial(const timeline *t, lsn start)
{
    VEC_EACH (partial, &t->partials)
        if (*partial == start)
            return true;
    return false;
}

label timeline_segment_name(const timeline_tree *tree, const history *h, lsn position)
{
    uint32_t size = tree->segment_size;
    return segment_name(history_segment_owner(h, segment_start(position, size), size), position, size);
}

segment_source timeline_segment_source(const timeline_tree *tree, const history *h, lsn start)
{
    lsn end = start + tree->segment_size;
    for (size_t i = h->count; i-- > 0;) {
        const history_span *span = &h->items[i];
        if (span->end <= start)
            break;
        const timeline *t = span->begin < end ? timeline_tree_find(tree, span->timeline) : NULL;
        if (!t || t->ends_at <= start)
            continue;
        if (has_whole(t, start))
            return (segment_source){t->id, false, MIN(MIN(span->end, t->ends_at), end)};
        if (span->end < end && has_partial(t, start))
            return (segment_source){t->id, true, MIN(span->end, t->ends_at)};
        if (tails_end(t, start) > MAX(span->begin, start))
            return (segment_source){t->id, false, MIN(MIN(span->end, t->ends_at), tails_end(t, start)), true};
    }
    return (segment_source){0};
}

static void note_later_wal(wal_reach *reach, wal_run later)
{
    reach->resumes = reach->resumes ? MIN(reach->resumes, later.begin) : later.begin;
    reach->head = MAX(reach->head, later.end);
}

/* How far the whole segments from `start` on go that the ancestry takes from this one timeline. */
static lsn end_of_run(const timeline_tree *tree, const history *h, timeline_id id, lsn start)
{
    const timeline *t = timeline_tree_find(tree, id);
    if (!has_whole(t, start))
        return start;
    return segment_start(MIN(run_from(t, start)->end, MIN(history_find(h, id)->end, t->ends_at)),
                         tree->segment_size);
}

static lsn end_of_unbroken_wal(const timeline_tree *tree, const history *h, lsn from)
{
    lsn end = segment_start(from, tree->segment_size);
    while (end % tree->segment_size == 0) {
        segment_source source = timeline_segment_source(tree, h, end);
        if (!source.timeline)
            break;
        end = MAX(source.usable_until, end_of_run(tree, h, source.timeline, end));
    }
    return end;
}

/* A timeline's first segment repeats its parent's last records, so a mark may lie before its span begins. */
static lsn first_minimal(const timeline_tree *tree, const history *h, lsn from)
{
    lsn first = LSN_NEVER;
    VEC_EACH (span, h) {
        const timeline *t = timeline_tree_find(tree, span->timeline);
        for (size_t i = 0; t && i < t->minimal.count; i++)
            if (t->minimal.items[i] >= from && t->minimal.items[i] < MIN(span->end, t->ends_at))
                first = MIN(first, t->minimal.items[i]);
    }
    return first;
}

static void find_later_wal(const timeline_tree *tree, const history *h, wal_reach *reach)
{
    uint32_t size = tree->segment_size;
    VEC_EACH (span, h) {
        const timeline *t = timeline_tree_find(tree, span->timeline);
        lsn first = MAX(segment_start(reach->end, size) + size, segment_start(span->begin, size));
        lsn limit = span->end == LSN_NEVER ? LSN_NEVER : segment_start(span->end, size);
        for (const wal_run *run = run_from(t, first); run && MAX(run->begin, first) < limit;
             run = run_from(t, run->end))
            note_later_wal(reach, (wal_run){MAX(run->begin, first), MIN(run->end, limit)});
        for (size_t i = 0; t && i < t->tails.count; i++)
            if (t->tails.items[i].begin >= first && t->tails.items[i].begin < limit)
                note_later_wal(reach, t->tails.items[i]);
    }
}

static gap_kind judge_end(const timeline_tree *tree, const history *h, const wal_reach *reach)
{
    uint32_t size = tree->segment_size;
    timeline_id id = history_segment_owner(h, segment_start(reach->end, size), size);
    const timeline *t = timeline_tree_find(tree, id);
    if (!t)
        return reach->resumes ? GAP_LOST : GAP_NONE;
    bool went_on = reach->end < MIN(timeline_known_end(t), t->ends_at);
    if (!reach->resumes && !went_on)
        return GAP_NONE;
    /* The server of a later timeline has all WAL up to its fork, and sends none of it. */
    live_server successor = {h, VEC_LAST(h)->begin};
    return gap_judge(tree, t, reach->end, id == history_timeline(h) ? NULL : &successor).kind;
}

wal_reach timeline_reach(const timeline_tree *tree, const history *h, lsn from)
{
    lsn unbroken = end_of_unbroken_wal(tree, h, from), minimal = first_minimal(tree, h, from);
    wal_reach reach = {.end = MIN(unbroken, minimal), .head = unbroken};
    find_later_wal(tree, h, &reach);
    reach.kind = minimal < unbroken ? GAP_UNREPLAYABLE : judge_end(tree, h, &reach);
    reach.expired = reach.kind == GAP_EXPIRED;
    reach.gap = reach.expired || gap_is_damage(reach.kind);
    return reach;
}
