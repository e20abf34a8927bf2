#include "wal/heads.h"

#include <string.h>

#include "wal/tail/objects.h"

static label head_of(const timeline_tree *tree, timeline_id id)
{
    const timeline *t = timeline_tree_find(tree, id);
    lsn whole = t && t->runs.count > 0 ? VEC_LAST(&t->runs)->end : 0;
    label name = whole ? segment_name(id, whole - 1, tree->segment_size) : history_name(id);
    return t && t->last_tail_end > whole ? label_of("%s@%s", name.text, format_lsn(t->last_tail_end).text)
                                         : name;
}

char *heads_describe(const timeline_tree *tree, timeline_id followed)
{
    timeline_id newest = tree->timelines.count ? VEC_LAST(&tree->timelines)->id : followed;
    if (newest <= followed)
        return str_copy(head_of(tree, followed).text);
    return str_format("%s,%s", head_of(tree, followed).text, head_of(tree, newest).text);
}

static err *refuse(const char *what)
{
    return err_hint(err_new(ERR_CONFLICT,
                            "refusing to promote: %s reached the archive during the restore, so another "
                            "server of this cluster is alive",
                            what),
                    "to replace that server, stop it, delete the restore_command line from recovery.signal "
                    "and start this one; to run beside it, restore with --as-copy");
}

static err *check_files(archive *a, const char *head, timeline_id id, bool is_newest)
{
    AUTO_WAL_OBJECTS wal_objects following = {0};
    TRY(wal_objects_list(a, head, 64, &following));
    VEC_EACH (object, &following) {
        bool is_progress = object->name.kind == WAL_SEGMENT || object->name.kind == WAL_TIMELINE_HISTORY;
        if (is_progress && strcmp(object->text.text, head) > 0 && (object->name.timeline == id || is_newest))
            return refuse(object->text.text);
    }
    return NULL;
}

/* `tail_end` may be NULL. */
static err *check_tails(archive *a, const wal_name *head, const char *tail_end)
{
    AUTO_TAILS tail_list tails = {0};
    cluster_identity owner;
    lsn known = 0;
    TRY(archive_owner(a, &owner));
    if (tail_end)
        TRY(parse_lsn(tail_end, &known));
    else if (head->kind == WAL_SEGMENT && owner.segment_size)
        known = wal_name_start(head, owner.segment_size) + owner.segment_size;
    TRY(tails_list_after(a, head->timeline, known, &tails));
    return tails.count ? refuse(label_of("WAL up to %s", format_lsn(VEC_LAST(&tails)->end).text).text) : NULL;
}

static err *check_head(archive *a, char *text, bool is_newest)
{
    wal_name head;
    const char *name = strsep(&text, "@");
    if (!wal_name_parse(name, &head))
        return err_new(ERR_INVALID, "\"%s\" is not the name of a WAL file", name);
    /* In this order, since a whole segment replaces its tails. */
    TRY(check_tails(a, &head, text));
    return check_files(a, name, head.timeline, is_newest);
}

err *heads_check(archive *a, const char *heads)
{
    AUTO_FREE char *copy = str_copy(heads);
    for (char *rest = copy, *head; (head = strsep(&rest, ","));)
        TRY(check_head(a, head, rest == NULL));
    return NULL;
}
