#include "backup/catalog/lineage.h"

#include <strings.h>

#include "base/log.h"
#include "wal/writer/succession.h"

typedef struct {
    lineage *model;
    timeline_detail detail;
    const lineage *parent; /* NULL for the main archive */
} loader;

static err *load_backups(void *argument)
{
    lineage *model = ((loader *)argument)->model;
    return catalog_load_with_findings(model->archive, &model->backups, &model->found);
}

static err *load_timelines(void *argument)
{
    const loader *l = argument;
    return l->parent
               ? timeline_tree_load_branch(l->model->archive, l->detail, &l->parent->tree, &l->model->tree)
               : timeline_tree_load(l->model->archive, l->detail, &l->model->tree);
}

static void inherit_findings(lineage *model, const lineage *parent)
{
    VEC_EACH (f, &parent->found)
        if (finding_is_of_wal(f) && archive_inherits(model->archive, f->wal.timeline))
            findings_add(&model->found, f);
}

static err *load(archive *a, timeline_detail detail, const lineage *parent, lineage *out)
{
    loader l = {out, detail, parent};
    *out = (lineage){.archive = a, .detail = detail};
    TRY(archive_load_branch(a));
    TRY(RUN_TOGETHER(&l, load_backups, load_timelines));
    if (parent) {
        VEC_EACH (backup, &parent->backups)
            if (backup_lies_on(backup, &archive_branch(a)->inherited))
                VEC_PUSH(&out->backups, backup_info_copy(backup));
        catalog_sort(&out->backups);
        inherit_findings(out, parent);
    }
    VEC_EACH (backup, &out->backups) {
        timeline_tree_add(&out->tree, backup->timeline);
        timeline_tree_add(&out->tree, backup->finish_timeline);
        VEC_PUSH(&out->tree.backups,
                 (backup_extent){backup->timeline, backup->finish_timeline, backup->start, backup->finish,
                                 backup->unarchived, backup->from_standby});
    }
    return NULL;
}

err *lineage_load(archive *a, timeline_detail detail, lineage *out)
{
    *out = (lineage){0};
    TRY(archive_load_branch(a));
    if (!archive_parent(a))
        return load(a, detail, NULL, out);
    AUTO_LINEAGE lineage parent = {0};
    TRY(lineage_load(archive_parent(a), detail, &parent));
    return load(a, detail, &parent, out);
}

err *lineage_load_branch(archive *a, const lineage *parent, lineage *out)
{
    return load(a, TIMELINES_WITH_WAL, parent, out);
}

void lineage_free(lineage *model)
{
    timeline_tree_free(&model->tree);
    catalog_free(&model->backups);
    findings_free(&model->found);
}

static bool is_read_along(const lineage *model, const history *h, const stored_finding *f)
{
    if (!finding_is_of_wal(f) || f->wal.end - f->wal.begin != model->tree.segment_size)
        return false;
    segment_source source = timeline_segment_source(&model->tree, h, f->wal.begin);
    return source.timeline == f->wal.timeline && source.tails == (f->kind == FOUND_DAMAGED_TAILS);
}

bool lineage_has_damaged_wal(const lineage *model, const stored_finding *f)
{
    const timeline *t = timeline_tree_find(&model->tree, f->wal.timeline);
    return t && is_read_along(model, &t->history, f);
}

const stored_finding *lineage_wal_damage(const lineage *model, const history *h, lsn from, lsn until)
{
    const stored_finding *first = NULL;
    VEC_EACH (f, &model->found) {
        if (!finding_is_damage(f))
            break;
        if (f->wal.end > from && f->wal.begin < (first ? first->wal.begin : until) &&
            is_read_along(model, h, f))
            first = f;
    }
    return first;
}

const char *lineage_backup_damage(const lineage *model, const backup_info *backup)
{
    const backup_info *member = catalog_damaged_member(&model->backups, backup);
    if (member)
        return member->damage;
    const timeline *t = timeline_tree_find(&model->tree, backup->finish_timeline);
    const stored_finding *wal =
        t ? lineage_wal_damage(model, &t->history, backup->start, backup->finish) : NULL;
    return wal ? wal->problem : NULL;
}

bool backup_lies_on(const backup_info *backup, const history *h)
{
    const history_span *span = history_find(h, backup->finish_timeline);
    return span && backup->finish <= span->end;
}

const backup_info *lineage_newest_backup(const lineage *model, const history *h, lsn until)
{
    const backup_info *damaged = NULL;
    for (size_t i = model->backups.count; i-- > 0;) {
        const backup_info *backup = &model->backups.items[i];
        if (backup->finish > until || !backup_lies_on(backup, h) ||
            !catalog_chain_is_whole(&model->backups, backup))
            continue;
        if (!lineage_backup_damage(model, backup))
            return backup;
        damaged = damaged ? damaged : backup;
    }
    return damaged;
}

/*
 * Finds out which timeline is the cluster's; with only one, that takes no request. Free `out` after a failure
 * too.
 */
static err *judge(const lineage *model, succession *out)
{
    *out = (succession){.current = VEC_LAST(&model->tree.timelines)->id};
    if (model->tree.timelines.count == 1)
        return NULL;
    if (model->detail == TIMELINES_WITH_WAL)
        return succession_judge(model->archive, &model->tree, out);
    AUTO_TIMELINE_TREE timeline_tree tree = {0};
    TRY(timeline_tree_load(model->archive, TIMELINES_WITH_WAL, &tree));
    VEC_EACH (t, &model->tree.timelines)
        timeline_tree_add(&tree, t->id);
    return succession_judge(model->archive, &tree, out);
}

err *lineage_timeline_after(const lineage *model, const backup_info *backup, const timeline **out)
{
    AUTO_SUCCESSION succession s;
    TRY(judge(model, &s));
    const timeline *own = timeline_tree_find(&model->tree, backup->finish_timeline);
    /* The backup's last WAL may be only in the first segment of a later timeline. */
    *out = timeline_tree_find(&model->tree, s.current);
    if (*out && backup_lies_on(backup, &(*out)->history))
        return NULL;
    for (*out = VEC_LAST(&model->tree.timelines); *out != own && !backup_lies_on(backup, &(*out)->history);)
        (*out)--;
    return NULL;
}

err *lineage_require_backup(const lineage *model)
{
    return model->backups.count > 0 ? NULL
                                    : err_hint(err_new(ERR_NOT_FOUND, "the archive holds no backup"),
                                               "take one with `wal-c backup-push`");
}

/*
 * Looks at the damaged backups that are newer than `chosen`. With `even_damaged` it returns the newest of
 * them. Otherwise it warns that they are passed over, and returns `chosen`.
 */
static const backup_info *consider_damaged(const lineage *model, const history *h, const backup_info *chosen,
                                           bool even_damaged)
{
    for (const backup_info *later = VEC_LAST(&model->backups); later > chosen; later--) {
        const char *damage = backup_lies_on(later, h) ? lineage_backup_damage(model, later) : NULL;
        if (damage && even_damaged)
            return later;
        if (damage)
            log_warning("passing over backup %s, which is known to be damaged: %s", later->name, damage);
    }
    return chosen;
}

/* A timeline whose history file is missing may lead back to no backup. Earlier timelines are tried then. */
static err *find_latest(const lineage *model, bool even_damaged, const backup_info **out)
{
    AUTO_SUCCESSION succession s;
    TRY(judge(model, &s));
    TRY(err_wrap(succession_require_one(&s), "name a backup, since " LATEST_BACKUP " is ambiguous"));
    for (size_t i = model->tree.timelines.count; i-- > 0 && !*out;) {
        const timeline *t = &model->tree.timelines.items[i];
        if (t->id <= s.current && (*out = lineage_newest_backup(model, &t->history, LSN_NEVER)))
            *out = consider_damaged(model, &t->history, *out, even_damaged);
    }
    return NULL;
}

static err *find(const lineage *model, const char *name, bool even_damaged, const backup_info **out)
{
    *out = NULL;
    TRY(lineage_require_backup(model));
    if (strcasecmp(name, LATEST_BACKUP) == 0)
        TRY(find_latest(model, even_damaged, out));
    else
        *out = catalog_find(&model->backups, name);
    if (*out)
        return NULL;
    return err_hint(err_new(ERR_NOT_FOUND, "the archive holds no backup named \"%s\"", name),
                    "`wal-c backup-list` shows the names");
}

err *lineage_find_backup(const lineage *model, const char *name, const backup_info **out)
{
    return find(model, name, false, out);
}

err *lineage_find_even_damaged(const lineage *model, const char *name, const backup_info **out)
{
    return find(model, name, true, out);
}
