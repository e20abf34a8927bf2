#include "backup/catalog/lineage.h"

#include <strings.h>

#include "base/text.h"

typedef struct {
    lineage *model;
    timeline_detail detail;
    const lineage *parent; /* NULL for the main archive */
} loader;

static err *load_backups(void *argument)
{
    lineage *model = ((loader *)argument)->model;
    return catalog_load(model->archive, &model->backups);
}

static err *load_timelines(void *argument)
{
    const loader *l = argument;
    return l->parent
               ? timeline_tree_load_branch(l->model->archive, l->detail, &l->parent->tree, &l->model->tree)
               : timeline_tree_load(l->model->archive, l->detail, &l->model->tree);
}

static err *load(archive *a, timeline_detail detail, const lineage *parent, lineage *out)
{
    loader l = {out, detail, parent};
    *out = (lineage){.archive = a};
    TRY(archive_load_branch(a));
    TRY(RUN_TOGETHER(&l, load_backups, load_timelines));
    if (parent) {
        VEC_EACH (backup, &parent->backups)
            if (backup_lies_on(backup, &a->branch.inherited))
                VEC_PUSH(&out->backups, backup_info_copy(backup));
        catalog_sort(&out->backups);
    }
    VEC_EACH (backup, &out->backups) {
        timeline_tree_add(&out->tree, backup->timeline);
        timeline_tree_add(&out->tree, backup->finish_timeline);
    }
    return NULL;
}

err *lineage_load(archive *a, timeline_detail detail, lineage *out)
{
    *out = (lineage){0};
    TRY(archive_load_branch(a));
    if (!a->parent)
        return load(a, detail, NULL, out);
    lineage parent;
    err *e = lineage_load(a->parent, detail, &parent);
    if (!e)
        e = load(a, detail, &parent, out);
    lineage_free(&parent);
    return e;
}

err *lineage_load_branch(archive *a, const lineage *parent, lineage *out)
{
    return load(a, TIMELINES_WITH_WAL, parent, out);
}

void lineage_free(lineage *model)
{
    timeline_tree_free(&model->tree);
    catalog_free(&model->backups);
}

bool backup_lies_on(const backup_info *backup, const history *h)
{
    const history_span *span = history_find(h, backup->finish_timeline);
    return span && backup->finish <= span->end;
}

const backup_info *lineage_newest_backup(const lineage *model, const history *h, lsn until)
{
    for (size_t i = model->backups.count; i-- > 0;) {
        const backup_info *backup = &model->backups.items[i];
        if (backup->finish <= until && backup_lies_on(backup, h) &&
            catalog_chain_is_whole(&model->backups, backup))
            return backup;
    }
    return NULL;
}

const timeline *lineage_newest_timeline(const lineage *model, const backup_info *backup)
{
    const timeline *t = VEC_LAST(&model->tree.timelines);
    while (t->id != backup->finish_timeline && !backup_lies_on(backup, &t->history))
        t--;
    return t;
}

err *lineage_find_backup(const lineage *model, const char *name, const backup_info **out)
{
    *out = NULL;
    if (model->backups.count == 0)
        return err_hint(err_new(ERR_NOT_FOUND, "the archive holds no backup"),
                        "take one with `wal-c backup-push`");
    for (size_t i = model->tree.timelines.count; i-- > 0 && !*out && strcasecmp(name, LATEST_BACKUP) == 0;)
        *out = lineage_newest_backup(model, &model->tree.timelines.items[i].history, LSN_NEVER);
    VEC_EACH (backup, &model->backups)
        if (text_equal(backup->name, name))
            *out = backup;
    if (*out)
        return NULL;
    return err_hint(err_new(ERR_NOT_FOUND, "the archive holds no backup named \"%s\"", name),
                    "`wal-c backup-list` shows the names");
}
