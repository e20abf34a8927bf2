#include "backup/catalog/lineage.h"

#include <strings.h>

#include "base/text.h"

typedef struct {
    archive *archive;
    timeline_detail detail;
} load_request;

static err *load_half(void *context, size_t half, void *items)
{
    const load_request *request = context;
    lineage *model = items;
    return half == 0 ? timeline_tree_load(request->archive, request->detail, &model->tree)
                     : catalog_load(request->archive, &model->backups);
}

err *lineage_load(archive *a, timeline_detail detail, lineage *out)
{
    *out = (lineage){0};
    TRY(run_for_each(2, out, 2, load_half, &(load_request){a, detail}));
    VEC_EACH (backup, &out->backups) {
        timeline_tree_add(&out->tree, backup->timeline);
        timeline_tree_add(&out->tree, backup->finish_timeline);
    }
    return NULL;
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
        if (backup->finish <= until && backup_lies_on(backup, h))
            return backup;
    }
    return NULL;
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
