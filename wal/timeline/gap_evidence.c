/*
 * Collects the evidence about each hole in a timeline's WAL.
 *
 * The objects after a hole carry stamps (wal/objects/stamp.h) that say how far their sender had finished. If
 * one says that it had finished with the missing WAL, the WAL was stored and has been lost, and no more
 * stamps need be read. A listing is no snapshot, so near the head we then look for the WAL once more.
 *
 * A loss at the very end of a timeline has no object after it. It shows only in what the primary's watcher
 * last reported, or in a versioned bucket's delete markers.
 */
#include "wal/timeline/gap_evidence.h"
#include "storage/versions.h"

#include "archive/presence.h"
#include "base/log.h"
#include "base/text.h"
#include "wal/objects/expired.h"
#include "wal/objects/stamp.h"
#include "wal/objects/tail_assembly.h"
#include "wal/timeline/gaps.h"

/* What follows one hole: a run of segments, and a tail after those. Either may be absent. */
typedef struct {
    timeline *timeline;
    hole_evidence evidence;
    lsn missing_from; /* beyond the hole's begin if tails hold some of its first segment */
    wal_run run;
    const tail_object *tail;
    bool is_last, is_near_head;
} inquiry;

typedef struct {
    archive *archive;
    uint32_t segment_size;
} inquirer;

static bool was_sent(const inquiry *q)
{
    return q->evidence.whole_until > q->missing_from;
}

static err *unless_harmless(const inquiry *q, err *e)
{
    /* Far from the head, a hole that no record excuses is lost, so a failure there can do no harm. */
    bool is_harmless = err_is(e, ERR_CORRUPT) || err_is(e, ERR_NOT_FOUND) || err_is(e, ERR_KEY) ||
                       (!q->is_near_head && !err_is(e, ERR_CANCELLED));
    if (!is_harmless)
        return err_wrap(e, "find out why WAL is missing at %s", format_lsn(q->missing_from).text);
    log_and_free(LOG_DEBUG, e);
    return NULL;
}

/* `sent_from` is where the object begins. A stamp counts only for the WAL before that. */
static err *note_stamp(inquiry *q, lsn sent_from, const wal_stamp *stamp, err *e)
{
    hole_evidence *evidence = &q->evidence;
    /* A damaged object must not excuse the hole before it. */
    evidence->whole_until =
        MAX(evidence->whole_until, err_is(e, ERR_CORRUPT) ? sent_from : MIN(stamp->whole_until, sent_from));
    evidence->unarchived |= stamp->unarchived;
    evidence->is_recorded &= stamp->whole_until > 0;
    return unless_harmless(q, e);
}

static err *read_segment_stamp(const inquirer *by, inquiry *q, lsn start)
{
    wal_stamp stamp;
    if (was_sent(q))
        return NULL;
    err *e = stamp_read(by->archive, segment_name(q->timeline->id, start, by->segment_size).text, &stamp);
    return note_stamp(q, start, &stamp, e);
}

static err *read_tail_stamp(const inquirer *by, inquiry *q)
{
    wal_stamp stamp;
    if (!q->tail || was_sent(q))
        return NULL;
    AUTO_FREE char *key = tail_key(q->tail);
    err *e = stamp_read_object(by->archive, key, q->tail->size, TAIL_LABEL_SIZE, &stamp);
    return note_stamp(q, q->tail->begin, &stamp, e);
}

/* The newest object knows the most. The others matter only where several writers have taken turns. */
static err *read_following_stamps(const inquirer *by, inquiry *q)
{
    uint32_t size = by->segment_size;
    TRY(read_tail_stamp(by, q));
    if (q->run.end == 0)
        return NULL;
    TRY(read_segment_stamp(by, q, q->run.end - size));
    for (lsn start = q->run.begin; start < q->run.end - size; start += size) {
        TRY(read_segment_stamp(by, q, start));
        if (!q->is_near_head || q->evidence.unarchived)
            break;
    }
    return NULL;
}

/* A standby that does not archive may have a primary that does, whose segments then lead up to the hole. */
static err *read_preceding_stamp(const inquirer *by, inquiry *q)
{
    lsn start = q->evidence.hole.begin - by->segment_size;
    wal_stamp stamp;
    if (!q->evidence.unarchived || was_sent(q) || q->evidence.hole.begin == 0)
        return NULL;
    err *e = stamp_read(by->archive, segment_name(q->timeline->id, start, by->segment_size).text, &stamp);
    q->evidence.unarchived = stamp.whole_until == 0;
    return unless_harmless(q, e);
}

/* A listing takes time, so it can miss an upload and yet show a later object whose stamp calls it stored. */
static err *look_again(const inquirer *by, inquiry *q)
{
    timeline_id id = q->timeline->id;
    AUTO_TAILS tail_list tails = {0};
    TRY(tails_list_after(by->archive, id, q->missing_from, &tails));
    q->evidence.has_arrived = tails_reach(&tails, id, q->missing_from, by->segment_size) > q->missing_from;
    return q->evidence.has_arrived
               ? NULL
               : wal_object_exists(by->archive, segment_name(id, q->missing_from, by->segment_size).text,
                                   &q->evidence.has_arrived);
}

static err *inquire(void *by, size_t index, void *inquiries)
{
    inquiry *q = (inquiry *)inquiries + index;
    TRY(read_following_stamps(by, q));
    TRY(read_preceding_stamp(by, q));
    return (q->is_last || q->is_near_head) && was_sent(q) ? look_again(by, q) : NULL;
}

static inquiry plan_inquiry(timeline *t, wal_range hole, uint32_t size)
{
    inquiry q = {t, {.hole = {hole.begin, hole.end}}, timeline_held_until(t, hole.begin, size)};
    q.is_near_head = hole_is_near_head(t, hole.begin, size);
    VEC_EACH (run, &t->runs)
        if (run->begin >= hole.end && !q.run.end)
            q.run = *run;
    lsn end = q.run.end ? q.run.end + size : LSN_NEVER;
    VEC_EACH (tail, &t->last_tails)
        if (tail->begin > q.missing_from && tail->begin >= q.run.end && tail->begin < end)
            q.tail = tail;
    VEC_EACH (mark, &t->whole_marks)
        if (*mark < end)
            q.evidence.whole_until = *mark;
    q.evidence.is_recorded = q.run.end || q.tail;
    return q;
}

/* What a timeline lacks at its beginning matters only while its parent leads there. */
static bool parent_has_wal(const timeline_tree *tree, const timeline *t)
{
    const timeline *parent =
        t->history.count > 1 ? timeline_tree_find(tree, VEC_LAST(&t->history)[-1].timeline) : NULL;
    return parent && timeline_extent(parent).end > 0;
}

err *gap_evidence_read(archive *a, timeline_tree *tree)
{
    VEC(inquiry) inquiries = {0};
    VEC_EACH (t, &tree->timelines) {
        AUTO_WAL_RANGES wal_ranges holes = {0};
        if (archive_inherits(a, t->id))
            continue;
        timeline_holes(tree, t, parent_has_wal(tree, t), 0, &holes);
        wal_ranges_remove_all(&holes, &tree->expired);
        VEC_EACH (hole, &holes) {
            VEC_PUSH(&inquiries, plan_inquiry(t, *hole, tree->segment_size));
            VEC_LAST(&inquiries)->is_last = hole == VEC_LAST(&holes);
        }
    }
    err *e = run_for_each(archive_engine(a)->size.download_connections, inquiries.items, inquiries.count,
                          inquire, &(inquirer){a, tree->segment_size});
    VEC_EACH (q, &inquiries)
        VEC_PUSH(&q->timeline->evidence, q->evidence);
    VEC_FREE(&inquiries);
    return e;
}

/* Two searches for a loss at one timeline's end. They run side by side, so each has its own result. */
typedef struct {
    const inquirer *by;
    const timeline *timeline;
    lsn reported_until, marked_until;
} head_search;

/* A timeline with no segment left has been expired as a whole, perhaps by WAL-G, which records nothing. */
static err *find_reported(void *argument)
{
    head_search *search = argument;
    const inquirer *by = search->by;
    const timeline *t = search->timeline;
    if (archive_inherits(by->archive, t->id) || t->runs.count == 0)
        return NULL;
    presence primary;
    bool has_arrived = true;
    err *e = presence_read(by->archive, t->id, &primary);
    server_place_free(&primary.server);
    /* The report may be newer than the listing. */
    lsn until = segment_start(primary.archived_until, by->segment_size);
    if (!e && until > VEC_LAST(&t->runs)->end)
        e = wal_object_exists(by->archive, segment_name(t->id, until - 1, by->segment_size).text,
                              &has_arrived);
    if (!e && !has_arrived)
        search->reported_until = until;
    return e;
}

static err *find_delete_markers(head_search *search)
{
    const inquirer *by = search->by;
    const timeline *t = search->timeline;
    lsn head = t->runs.count > 0 ? VEC_LAST(&t->runs)->end
                                 : segment_start(VEC_LAST(&t->history)->begin, by->segment_size);
    AUTO_FREE char *prefix = str_format(WAL_FOLDER "%08X", t->id);
    AUTO_FREE char *after =
        wal_object_key(segment_name(t->id, MAX(head, 1) - 1, by->segment_size).text, CODEC_NONE);
    AUTO_LISTING store_listing deleted = {0};
    AUTO_WAL_OBJECTS wal_objects first = {0};
    if (archive_inherits(by->archive, t->id))
        return NULL;
    TRY(store_list_deleted(archive_store(by->archive), &(store_query){.prefix = prefix, .start_after = after},
                           &deleted));
    if (deleted.count > 0)
        TRY(wal_objects_list(by->archive, label_of("%08X", t->id).text, 1, &first));
    /* An older marker is from a former life of the name, as when a prefix is emptied and used again. */
    instant since = first.count > 0 ? first.items[0].modified : 0;
    VEC_EACH (marker, &deleted) {
        wal_object object;
        if (!wal_object_parse(marker, &object) || object.name.kind != WAL_SEGMENT)
            continue;
        lsn start = wal_name_start(&object.name, by->segment_size);
        if (start != LSN_NEVER && start >= head && marker->modified >= since)
            search->marked_until = MAX(search->marked_until, start + by->segment_size);
    }
    return NULL;
}

static err *find_marked(void *search)
{
    err *e = find_delete_markers(search);
    if (!err_is(e, ERR_DENIED))
        return e;
    log_and_free(LOG_DEBUG, err_wrap(e, "not looking for deleted segments"));
    return NULL;
}

static err *find_lost_head(void *by, size_t index, void *timelines)
{
    timeline *t = (timeline *)timelines + index;
    head_search search = {by, t};
    TRY(RUN_TOGETHER(&search, find_reported, find_marked));
    t->deleted_until = MAX(t->deleted_until, MAX(search.reported_until, search.marked_until));
    return NULL;
}

err *gap_evidence_find_deleted(archive *a, timeline_tree *tree)
{
    err *e = run_for_each(archive_engine(a)->size.download_connections, tree->timelines.items,
                          tree->timelines.count, find_lost_head, &(inquirer){a, tree->segment_size});
    bool found = false;
    VEC_EACH (t, &tree->timelines)
        found |= t->deleted_until > 0;
    /* An expiry records what it removes before it does so. */
    return e || !found ? e : expiry_record_add_wal(a, &tree->expired);
}

void unreplayable_note(archive *a, timeline_id id, lsn record, uint32_t segment_size)
{
    err *e = wal_mark_store(a, MARK_MINIMAL, id, record, segment_size);
    log_and_free(LOG_WARNING, err_wrap(err_ignore(ERR_CANCELLED, e), "record that WAL cannot be replayed"));
}
