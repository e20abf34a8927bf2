#include "upkeep/copy/scope.h"

static void add_ancestry(copy_scope *scope, const history *h)
{
    VEC_EACH (span, h)
        VEC_PUSH(&scope->timelines, *span);
}

/* The segments in which this ancestry has any WAL between two positions. */
static void add_wal(wal_ranges *set, const history *h, lsn from, lsn until, uint32_t segment_size)
{
    VEC_EACH (span, h) {
        lsn begin = MAX(span->begin, from), end = MIN(span->end, until);
        if (begin < end)
            wal_ranges_add(set, (wal_range){span->timeline, segment_start(begin, segment_size),
                                            end == LSN_NEVER ? end : round_up(end, segment_size)});
    }
}

static err *add_chain(const lineage *model, const backup_chain *members, copy_scope *out)
{
    const backup_info *newest = members->items[0];
    const history *h = &timeline_tree_find(&model->tree, newest->finish_timeline)->history;
    uint32_t size = model->tree.segment_size;
    if (timeline_reach(&model->tree, h, newest->start).end < newest->finish)
        return err_hint(err_new(ERR_CORRUPT, "the WAL that makes backup %s consistent is not in %s",
                                newest->name, archive_location(model->archive)),
                        "`wal-c verify` says what is missing");
    add_ancestry(out, h);
    for (size_t i = 0; i < members->count; i++) {
        const backup_info *member = members->items[i];
        strings_add(&out->backups, str_copy(member->name));
        add_wal(&out->wal, h, member->start, member->finish, size);
        /* A fork in its last segment leaves that segment to the child timeline. */
        lsn last = segment_start(member->finish - 1, size);
        wal_ranges_add(&out->wal, (wal_range){history_segment_owner(h, last, size), last, last + size});
    }
    add_wal(&out->skipped, h, (*VEC_LAST(members))->start, newest->start, size);
    return NULL;
}

static void add_later_wal(const lineage *model, const backup_info *backup, copy_scope *out)
{
    VEC_EACH (t, &model->tree.timelines) {
        if (!backup_lies_on(backup, &t->history))
            continue;
        add_ancestry(out, &t->history);
        add_wal(&out->wal, &t->history, backup->start, LSN_NEVER, model->tree.segment_size);
    }
}

err *copy_scope_of_backup(archive *a, const char *name, bool with_later_wal, copy_scope *out)
{
    AUTO_LINEAGE lineage model = {0};
    backup_chain members = {0};
    const backup_info *backup = NULL;
    *out = (copy_scope){0};
    TRY(lineage_load(a, TIMELINES_WITH_WAL, &model));
    TRY(lineage_find_backup(&model, name, &backup));
    err *e = catalog_chain(&model.backups, backup, &members);
    if (!e)
        e = add_chain(&model, &members, out);
    if (!e && with_later_wal)
        add_later_wal(&model, backup, out);
    wal_ranges_remove_all(&out->skipped, &out->wal);
    VEC_FREE(&members);
    return e;
}

void copy_scope_free(copy_scope *scope)
{
    strings_free(&scope->backups);
    wal_ranges_free(&scope->wal);
    wal_ranges_free(&scope->skipped);
    history_free(&scope->timelines);
}
