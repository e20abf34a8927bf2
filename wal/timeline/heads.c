#include "wal/timeline/heads.h"

#include "wal/objects/tails.h"

#define OBJECTS_LOOKED_AT 64

void heads_of_tree(const timeline_tree *tree, timeline_heads *out)
{
    VEC_EACH (t, &tree->timelines) {
        lsn end = MAX(timeline_extent(t).end, t->last_tail_end);
        if (end || t == VEC_LAST(&tree->timelines))
            VEC_PUSH(out, (timeline_head){t->id, end});
    }
}

static err *refuse(const char *what)
{
    return err_new(ERR_CONFLICT,
                   "%s reached the archive meanwhile, so another server of this cluster is alive", what);
}

/* The listing runs on into later timelines, whose files count only if `is_newest`. */
static err *check_files(archive *a, timeline_head head, bool is_newest)
{
    cluster_identity owner;
    AUTO_WAL_OBJECTS wal_objects following = {0};
    TRY(archive_owner(a, &owner));
    uint32_t size = owner.segment_size ? owner.segment_size : USUAL_SEGMENT_SIZE;
    TRY(wal_objects_list(a, segment_name(head.timeline, head.end, size).text, OBJECTS_LOOKED_AT, &following));
    VEC_EACH (object, &following) {
        bool is_progress = object->name.kind == WAL_SEGMENT || object->name.kind == WAL_TIMELINE_HISTORY;
        if (is_progress && (object->name.timeline == head.timeline || is_newest))
            return refuse(object->text.text);
    }
    return NULL;
}

/*
 * Tails are listed first, so that a segment which replaces them meanwhile shows in one listing or the other.
 */
static err *check_head(archive *a, timeline_head head, bool is_newest)
{
    AUTO_TAILS tail_list tails = {0};
    TRY(tails_list_after(a, head.timeline, head.end, &tails));
    if (tails.count > 0)
        return refuse(label_of("WAL up to %s", format_lsn(VEC_LAST(&tails)->end).text).text);
    return check_files(a, head, is_newest);
}

err *heads_check(archive *a, const timeline_heads *heads, timeline_id followed)
{
    VEC_EACH (head, heads) {
        bool is_newest = head == VEC_LAST(heads);
        if (is_newest || head->timeline == followed)
            TRY(check_head(a, *head, is_newest));
    }
    return NULL;
}

err *heads_check_timeline(archive *a, timeline_head head)
{
    return check_head(a, head, false);
}

err *heads_check_no_newer(archive *a, timeline_id newest)
{
    AUTO_WAL_OBJECTS wal_objects later = {0};
    TRY(newest < UINT32_MAX ? wal_objects_list(a, label_of("%08X", newest + 1).text, 1, &later) : NULL);
    return later.count > 0
               ? err_new(ERR_CONFLICT, "another server has been promoted to timeline %u meanwhile",
                         later.items[0].name.timeline)
               : NULL;
}
