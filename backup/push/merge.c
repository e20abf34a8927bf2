#include "backup/push/merge.h"

#include "backup/catalog/lineage.h"
#include "backup/catalog/readings.h"
#include "backup/chain/as_source.h"
#include "backup/chain/outline.h"
#include "backup/push/chain_lock.h"
#include "backup/push/manifest.h"
#include "backup/push/packer.h"
#include "backup/push/spool.h"
#include "backup/push/unfinished_backup.h"
#include "backup/tar_stream/adopt.h"
#include "base/log.h"

typedef struct {
    const merge_request *request;
    unfinished_backup unfinished;
    chain members;
    tar_chain tars;
    outline_draft *outline;
} merger;

static err *copy_names(const unfinished_backup *u, const backup_info *from)
{
    AUTO_RELATION_NAMES relation_names names = {0};
    log_and_free(LOG_DEBUG, contents_load_names(from, &names));
    return relation_names_put(u->archive, u->backup->name, &names);
}

static err *put_outline(const unfinished_backup *u, outline_draft *outline)
{
    AUTO_HOT_RANGES hot_ranges hot = {0};
    TRY(chain_hot_ranges_load(u->builds_on, &hot));
    return outline_draft_put(outline, &hot);
}

static err *pack_sections(merger *m, chain_source *content)
{
    unfinished_backup *u = &m->unfinished;
    m->outline = outline_draft_new(&(outline_job){u->archive, &u->group, u->backup, &u->index});
    VEC_EACH (section, &content->sections)
        outline_draft_expect(m->outline, &section->files);
    source *data = &content->sections.items[0].files;
    packer_job job = {u->archive, &u->group, u->backup,
                      &u->index,  NULL,      progress_start("merging", data->size),
                      PART_BYTES, m->outline};
    err *e = NULL;
    VEC_EACH (section, &content->sections)
        if (!e)
            e = pack_source(&job, &section->files, NULL, section->part_name);
    progress_end(job.progress);
    TRY(e);
    VEC_EACH (entry, &data->entries)
        if (entry->vanished)
            return err_new(ERR_SYSTEM, "\"%s\" has vanished from \"%s\"", entry->path, data->root);
    TRY(manifest_put(u->archive, &u->group, u->backup, &u->index, data, NULL));
    TRY(put_outline(u, m->outline));
    return copy_names(u, u->builds_on->items[0].backup);
}

static err *store_spooled(merger *m)
{
    spool unpacked;
    err *e = spool_open(&m->tars, m->request->scratch, &unpacked);
    if (!e)
        e = pack_sections(m, &unpacked.content);
    spool_close(&unpacked);
    return e;
}

static err *store_everything(void *argument)
{
    merger *m = argument;
    if (m->tars.members.count > 0)
        return store_spooled(m);
    chain_source content;
    err *e = chain_source_open(&m->members, &m->unfinished.group, &content);
    if (!e)
        e = pack_sections(m, &content);
    chain_source_close(&content);
    return e;
}

/* It describes the same moment as the member, and is named after the same segment. */
static backup_info as_full(const backup_info *member)
{
    backup_info full = backup_info_copy(member);
    str_replace(&full.name, backup_name(backup_name_segment(member->name), NULL));
    str_replace(&full.parent, NULL);
    str_replace(&full.full, NULL);
    full.parent_start = full.depth = 0;
    full.size = full.held_size = full.stored_size = 0;
    str_replace(&full.damage, NULL);
    full.read_back = full.wal_read_back = 0;
    full.permanent = full.is_foreign = full.unsorted = false;
    /* Two backups with the same user data could not be selected by it. */
    json_decref(full.user_data);
    full.user_data = NULL;
    return full;
}

static err *write_full(merger *m, uint32_t segment_size, merge_result *out)
{
    unfinished_backup *u = &m->unfinished;
    backup_info existing = {0};
    err *e = unfinished_claim(u, &existing);
    /* A standby can start several backups within one segment. */
    if (!e && existing.name && (existing.start != u->backup->start || existing.finish != u->backup->finish))
        e = err_hint(
            err_new(ERR_CONFLICT, "its name would be %s, which a later full backup has", existing.name),
            "use that one");
    if (!e && existing.damage)
        e = err_hint(err_new(ERR_CORRUPT, "it was merged before into %s, which is damaged: %s", existing.name,
                             existing.damage),
                     "remove that with `wal-c delete target %s --confirm`, and merge again", existing.name);
    if (e || existing.name) {
        backup_info_free(&out->backup);
        out->backup = existing;
        return e;
    }
    out->member_count = u->builds_on->count;
    log_info("merging %zu backups into %s", out->member_count, u->backup->name);
    backup_index_copy_cluster(&u->builds_on->items[0].index, &u->index);
    TRY(unfinished_write(u, store_everything, m));
    /* As ERR_SYSTEM, so that the failure is not taken for damage to the chain. */
    return err_wrap(err_as(ERR_SYSTEM, chain_lock_extend_late(u->archive, NULL, u->backup, segment_size)),
                    "backup %s is complete, but its lock does not hold all that it needs", u->backup->name);
}

static err *merge_chain(merger *m, merge_result *out)
{
    archive *a = m->unfinished.archive;
    cluster_identity owner;
    TRY(tar_chain_open(&m->members, &m->tars));
    TRY(archive_owner(a, &owner));
    if (m->tars.members.count > 0)
        owner = (cluster_identity){m->tars.cluster.system_id, m->tars.cluster.segment_size};
    TRY(archive_claim(a, owner));
    if (m->members.count > 1)
        return write_full(m, owner.segment_size ? owner.segment_size : USUAL_SEGMENT_SIZE, out);
    out->member_count = 1;
    return backup_adopt(&m->members, &m->tars, &out->backup);
}

static err *merge(archive *a, const merge_request *request, merge_result *out)
{
    AUTO_LINEAGE lineage model = {0};
    const backup_info *member = NULL;
    TRY(lineage_load(a, TIMELINES_ONLY, &model));
    TRY(lineage_find_even_damaged(&model, request->name, &member));
    out->merged = str_copy(member->name);
    out->backup = member->parent ? as_full(member) : backup_info_copy(member);
    if (!member->parent && member->has_index)
        return NULL;
    if (member->home != a)
        return err_hint(err_new(ERR_INVALID, "this branch only inherits backup %s", member->name),
                        "merge it in the archive that holds it, %s", archive_location(member->home));
    merger m = {request, {a, &out->backup, &m.members}};
    err *e = chain_open(&model.backups, member, &m.members);
    if (!e)
        e = merge_chain(&m, out);
    e = reading_blame(&model.backups, member, e);
    unfinished_end(&m.unfinished);
    outline_draft_free(m.outline);
    tar_chain_free(&m.tars);
    chain_free(&m.members);
    return e;
}

err *backup_merge(archive *a, const merge_request *request, merge_result *out)
{
    *out = (merge_result){0};
    return err_wrap(merge(a, request, out), "merge backup %s", request->name);
}

void merge_result_free(merge_result *result)
{
    backup_info_free(&result->backup);
    free(result->merged);
}
