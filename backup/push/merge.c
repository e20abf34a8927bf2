#include "backup/push/merge.h"

#include "backup/catalog/lineage.h"
#include "backup/chain/as_source.h"
#include "backup/format/layout.h"
#include "backup/format/relation_names.h"
#include "backup/push/draft.h"
#include "backup/push/manifest.h"
#include "backup/push/packer.h"
#include "base/log.h"

static err *copy_names(const backup_draft *d, const char *from)
{
    relation_names names = {0};
    log_and_free(LOG_DEBUG, relation_names_load(d->archive, from, &names));
    err *e = relation_names_put(d->archive, d->backup->name, &names);
    relation_names_free(&names);
    return e;
}

static err *pack_sections(backup_draft *d, chain_source *content, progress *bar)
{
    packer_job job = {d->archive, &d->group, d->backup, &d->index, NULL, bar};
    VEC_EACH (section, &content->sections)
        TRY(pack_source(&job, &section->files, NULL, section->part_name));
    TRY(manifest_put(d->archive, &d->group, d->backup, &d->index, &content->sections.items[0].files, NULL));
    return copy_names(d, d->builds_on->items[0].backup->name);
}

static err *store_everything(void *argument)
{
    backup_draft *d = argument;
    chain_source content;
    progress *bar = progress_start("merging", d->builds_on->items[0].backup->size);
    err *e = chain_source_open(d->builds_on, &d->group, &content);
    if (!e)
        e = pack_sections(d, &content, bar);
    chain_source_close(&content);
    progress_end(bar);
    return e;
}

/* It describes the same moment as the link, and is named after the same segment. */
static backup_info as_full(const backup_info *link)
{
    backup_info full = backup_info_copy(link);
    str_replace(&full.name, backup_name(backup_name_segment(link->name), NULL));
    str_replace(&full.parent, NULL);
    str_replace(&full.full, NULL);
    full.parent_start = full.depth = 0;
    full.size = full.held_size = full.stored_size = 0;
    full.permanent = false;
    /* Two backups with the same user data could not be selected by it. */
    json_decref(full.user_data);
    full.user_data = NULL;
    return full;
}

static err *write_full(backup_draft *d, merge_result *out)
{
    backup_info existing = {0};
    err *e = draft_claim(d, &existing);
    /* A standby can start several backups within one segment. */
    if (!e && existing.name && (existing.start != d->backup->start || existing.finish != d->backup->finish))
        e = err_hint(
            err_new(ERR_CONFLICT, "its name would be %s, which a later full backup has", existing.name),
            "use that one");
    if (e || existing.name) {
        backup_info_free(&out->backup);
        out->backup = existing;
        return e;
    }
    out->link_count = d->builds_on->count;
    log_info("merging %zu backups into %s", out->link_count, d->backup->name);
    backup_index_copy_cluster(&d->builds_on->items[0].index, &d->index);
    return draft_write(d, store_everything, d);
}

static err *merge(archive *a, const lineage *model, const char *name, merge_result *out)
{
    const backup_info *link = NULL;
    TRY(lineage_find_backup(model, name, &link));
    out->merged = str_copy(link->name);
    out->backup = link->parent ? as_full(link) : backup_info_copy(link);
    if (!link->parent)
        return NULL;
    if (link->home != a)
        return err_hint(err_new(ERR_INVALID, "this branch only inherits backup %s", link->name),
                        "merge it in the archive that holds it, %s", store_location(link->home->store));
    cluster_identity owner;
    TRY(archive_owner(a, &owner));
    TRY(archive_claim(a, owner));
    chain links;
    backup_draft d = {a, &out->backup, &links};
    err *e = chain_open(&model->backups, link, &links);
    if (!e)
        e = write_full(&d, out);
    draft_end(&d);
    chain_free(&links);
    return e;
}

err *backup_merge(archive *a, const char *name, merge_result *out)
{
    lineage model;
    *out = (merge_result){0};
    err *e = lineage_load(a, TIMELINES_ONLY, &model);
    if (!e)
        e = merge(a, &model, name, out);
    lineage_free(&model);
    return err_wrap(e, "merge backup %s", name);
}

void merge_result_free(merge_result *result)
{
    backup_info_free(&result->backup);
    free(result->merged);
}
