#include "upkeep/verify/read_back.h"

#include "backup/catalog/gaps.h"
#include "backup/catalog/readings.h"

typedef struct {
    const lineage *model;
    const wal_ranges *scope;
    read_back_result *result;
    wal_ranges unsound; /* damaged, or not to be opened with these keys */
} reading;

stored_finding wal_damage_as_finding(const lineage *model, const wal_damage *found)
{
    const timeline *t = timeline_tree_find(&model->tree, found->spoils.timeline);
    bool in_tails = t && timeline_segment_source(&model->tree, &t->history, found->spoils.begin).tails;
    return (stored_finding){in_tails ? FOUND_DAMAGED_TAILS : FOUND_DAMAGED_SEGMENT, .wal = found->spoils,
                            .object = found->key, .problem = found->problem};
}

/* Removes from the damage the segments that merely need another key. */
static void set_aside_wal_that_needs_key(reading *r)
{
    wal_findings *wal = &r->result->wal;
    size_t kept = 0;
    bool before_needs_key = false;
    VEC_EACH (found, &wal->damage) {
        wal_ranges_add(&r->unsound, found->spoils);
        /* A change of key leaves long runs of such segments. Within a run, no neighbours need to be tried. */
        bool in_run =
            before_needs_key && wal_ranges_hold(&r->unsound, found->spoils.timeline, found->spoils.begin - 1);
        before_needs_key =
            found->lacks_key && (in_run || !reading_has_key_for_wal(r->model->archive, found->spoils));
        if (!before_needs_key) {
            wal->damage.items[kept++] = *found;
            continue;
        }
        r->result->locked = err_first(r->result->locked, err_new(ERR_KEY, "%s", found->problem));
        free(found->key);
        free(found->problem);
    }
    wal->damage.count = kept;
}

static err *record_wal_damage(void *context, size_t index, void *items)
{
    const lineage *model = ((reading *)context)->model;
    const wal_damage *found = (wal_damage *)items + index;
    stored_finding finding = wal_damage_as_finding(model, found);
    if (found->spoils.end && !findings_find(&model->found, &finding))
        reading_found_damaged_wal(model->archive, &finding);
    return cancel_check();
}

static bool read_sound(const reading *r, timeline_id id, lsn start)
{
    return (!r->scope || wal_ranges_hold(r->scope, id, start)) && !wal_ranges_hold(&r->unsound, id, start);
}

static err *clear_wal_damage(void *context, size_t index, void *items)
{
    const reading *r = context;
    const stored_finding *known = (stored_finding *)items + index;
    if (lineage_has_damaged_wal(r->model, known) && read_sound(r, known->wal.timeline, known->wal.begin))
        reading_clears_wal(r->model->archive, known);
    return cancel_check();
}

static err *record_sound_wal(void *context, size_t index, void *items)
{
    const reading *r = context;
    const backup_info *backup = (backup_info *)items + index;
    AUTO_WAL_RANGES wal_ranges needed = {0};
    AUTO_WAL_RANGES wal_ranges missing = {0};
    lineage_backup_wal(r->model, backup, &needed, &missing);
    VEC_EACH (range, &needed)
        for (lsn at = range->begin; at < range->end; at += r->model->tree.segment_size)
            if (!read_sound(r, range->timeline, at))
                return NULL;
    if (missing.count == 0)
        reading_found_sound_wal(backup);
    return cancel_check();
}

static err *read_wal(reading *r, bool quick)
{
    const lineage *model = r->model;
    wal_findings *wal = &r->result->wal;
    unsigned width = archive_engine(model->archive)->size.upload_connections;
    TRY(wal_verify(model->archive, &model->tree, r->scope, quick, wal));
    set_aside_wal_that_needs_key(r);
    TRY(run_for_each(width, wal->damage.items, wal->damage.count, record_wal_damage, r));
    if (quick)
        return NULL;
    TRY(run_for_each(width, model->found.items, model->found.count, clear_wal_damage, r));
    return run_for_each(width, model->backups.items, model->backups.count, record_sound_wal, r);
}

err *read_back(const lineage *model, const backup_chain *chosen, const wal_ranges *wal, bool quick,
               read_back_result *out)
{
    *out = (read_back_result){0};
    TRY(verify_backups(&model->backups, chosen, quick, &out->members));
    if (out->members.needs_key.count > 0)
        out->locked = err_new(ERR_KEY, "%s", out->members.needs_key.items[0].problem);
    if (wal && wal->count == 0)
        return NULL;
    reading r = {model, wal, out};
    err *e = read_wal(&r, quick);
    wal_ranges_free(&r.unsound);
    return e;
}

void read_back_result_free(read_back_result *result)
{
    backup_findings_free(&result->members);
    wal_findings_free(&result->wal);
    err_free(result->locked);
}
