#include "wal/heads.h"

#include <string.h>

static label head_of(const timeline_tree *tree, timeline_id id)
{
    const timeline *t = timeline_tree_find(tree, id);
    if (!t || t->runs.count == 0)
        return history_name(id);
    return segment_name(id, VEC_LAST(&t->runs)->end - 1, tree->segment_size);
}

char *heads_describe(const timeline_tree *tree, timeline_id followed)
{
    timeline_id newest = tree->timelines.count ? VEC_LAST(&tree->timelines)->id : followed;
    if (newest <= followed)
        return str_copy(head_of(tree, followed).text);
    return str_format("%s,%s", head_of(tree, followed).text, head_of(tree, newest).text);
}

static err *check_head(archive *a, const char *head, bool is_newest)
{
    wal_name expected;
    if (!wal_name_parse(head, &expected))
        return err_new(ERR_INVALID, "\"%s\" is not the name of a WAL file", head);
    AUTO_WAL_OBJECTS wal_objects following = {0};
    TRY(wal_objects_list(a, head, 64, &following));
    VEC_EACH (object, &following) {
        bool is_progress = object->name.kind == WAL_SEGMENT || object->name.kind == WAL_TIMELINE_HISTORY;
        if (!is_progress || strcmp(object->text.text, head) <= 0 ||
            (object->name.timeline != expected.timeline && !is_newest))
            continue;
        return err_hint(
            err_new(ERR_CONFLICT,
                    "refusing to promote: %s reached the archive during the restore, so another "
                    "server of this cluster is alive",
                    object->text.text),
            "to replace that server, stop it, delete the restore_command line from recovery.signal "
            "and start this one; to run beside it, restore with --as-copy");
    }
    return NULL;
}

err *heads_check(archive *a, const char *heads)
{
    AUTO_FREE char *copy = str_copy(heads);
    for (char *rest = copy, *head; (head = strsep(&rest, ","));)
        TRY(check_head(a, head, rest == NULL));
    return NULL;
}
