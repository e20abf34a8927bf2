#include "upkeep/retention/sweep.h"

#include <string.h>

#include "backup/format/layout.h"
#include "base/log.h"

#define CLEAN_UP_SECONDS 30
#define KEYS_PER_TASK 1000
/* Each holds a lease, and taking one reads all the others. */
#define FOLDERS_AT_ONCE 4

err *sweep_exclusively(archive *a, err *(*work)(void *context, const lease *own), void *context)
{
    lease *held = NULL;
    TRY(lease_acquire_to_remove(a, NULL, &held));
    return lease_work_under(held, work, context);
}

typedef struct {
    stored_backup *backup;
    buf sentinel;
    unsigned depth;
    bool unlisted; /* its sentinel has been removed, or the request to remove it was sent */
} victim;

typedef struct {
    archive *archive;
    inventory *stock;
    retention_plan *plan;
    VEC(victim) victims; /* children before their parents */
    bool spare_all;
    bool record_is_due; /* the store was too full for the record before the removal */
} sweeper;

typedef VEC(uint64_t) fingerprints;

static int compare_depths(const void *a, const void *b)
{
    return COMPARE(((const victim *)b)->depth, ((const victim *)a)->depth);
}

static void find_victims(sweeper *s)
{
    VEC_EACH (backup, &s->stock->backups) {
        if (!plan_removes_backup(s->plan, backup))
            continue;
        victim found = {.backup = backup};
        for (const stored_backup *member = backup->parent; member; member = member->parent)
            found.depth++;
        VEC_PUSH(&s->victims, found);
    }
    VEC_SORT(&s->victims, compare_depths);
}

static err *for_each_victim(sweeper *s, err *(*run)(void *archive, size_t index, void *victims))
{
    return run_for_each(archive_engine(s->archive)->size.download_connections, s->victims.items,
                        s->victims.count, run, s->archive);
}

static err *save_sentinel(void *a, size_t index, void *victims)
{
    victim *v = (victim *)victims + index;
    AUTO_FREE char *key = sentinel_key(v->backup->info->name);
    return store_get(archive_store(a), key, SENTINEL_LIMIT, &v->sentinel);
}

static err *reread_mark(void *unused, size_t index, void *victims)
{
    (void)unused;
    return inventory_read_mark(((victim *)victims)[index].backup);
}

static bool is_victim(const sweeper *s, const stored_backup *backup)
{
    VEC_EACH (v, &s->victims)
        if (v->backup == backup)
            return true;
    return false;
}

static err *look_again(sweeper *s)
{
    TRY(inventory_refresh_users(s->stock));
    /* WAL-G's `delete` takes no lease, and on a full store no job can. */
    VEC_EACH (backup, &s->stock->backups)
        if (backup->is_unlisted && !plan_removes_backup(s->plan, backup) && !is_victim(s, backup))
            return err_new(ERR_CONFLICT, "another job has just deleted backup %s, which was to stay",
                           backup->info->name);
    if (!s->stock->wal_problem)
        TRY(succession_check_unchanged(s->archive, &s->stock->model.tree, &s->stock->succession,
                                       &s->stock->kept_timelines));
    TRY(for_each_victim(s, reread_mark));
    return plan_close(s->plan);
}

/*
 * Until `finished`, the record names the victims, so that a rerun can tell their folders from those of
 * backups that WAL-G is still writing.
 */
static err *write_record(sweeper *s, bool finished)
{
    const expiry_record *before = &s->stock->expired;
    AUTO_EXPIRY_RECORD expiry_record record = {0};
    plan_expired_wal(s->plan, &record.wal);
    VEC_EACH (v, &s->victims)
        if (!finished && plan_removes_backup(s->plan, v->backup))
            strings_add(&record.removing, str_copy(v->backup->info->name));
    VEC_EACH (name, &before->removing)
        if (!finished && !strings_contain(&record.removing, *name))
            strings_add(&record.removing, str_copy(*name));
    bool unchanged = !s->record_is_due && s->victims.count == 0 && before->removing.count == 0 &&
                     (finished || wal_ranges_equal(&record.wal, &before->wal));
    err *e = unchanged ? NULL : expiry_record_put(s->archive, &record);
    if (!err_is_full(e))
        return e;
    /* Until it is stored, expired WAL looks lost, which errs on the safe side. */
    s->record_is_due = true;
    log_and_free(finished ? LOG_WARNING : LOG_DEBUG,
                 err_hint(err_wrap(e, "what has expired is not recorded, and may be reported as lost"),
                          "run this again once there is room"));
    return NULL;
}

static err *remove_sentinels(sweeper *s)
{
    AUTO_STRINGS strings keys = {0};
    VEC_EACH (v, &s->victims) {
        v->unlisted = plan_removes_backup(s->plan, v->backup);
        if (v->unlisted)
            strings_add(&keys, sentinel_key(v->backup->info->name));
        if (v < VEC_LAST(&s->victims) && v[1].depth == v->depth)
            continue;
        TRY(store_remove(archive_store(s->archive), &keys));
        strings_free(&keys);
    }
    return NULL;
}

static err *restore_sentinels(void *argument)
{
    sweeper *s = argument;
    for (size_t i = s->victims.count; i-- > 0;) {
        victim *v = &s->victims.items[i];
        if (!v->unlisted || (!s->spare_all && plan_removes_backup(s->plan, v->backup)))
            continue;
        AUTO_FREE char *key = sentinel_key(v->backup->info->name);
        TRY(err_ignore(ERR_CONFLICT, store_create_bytes(archive_store(s->archive), key,
                                                        buf_text(&v->sentinel), v->sentinel.length)));
        v->unlisted = false;
        log_info("keeping backup %s after all", v->backup->info->name);
    }
    return NULL;
}

static err *remove_sentinels_unless_needed(sweeper *s)
{
    err *e = remove_sentinels(s);
    if (!e)
        e = look_again(s);
    s->spare_all = e != NULL;
    if (!e)
        e = restore_sentinels(s);
    s->spare_all = e != NULL;
    if (e)
        log_and_free(LOG_WARNING, err_wrap(run_shielded(CLEAN_UP_SECONDS, restore_sentinels, s),
                                           "put the sentinels back"));
    return e;
}

static err *remove_batch(void *a, size_t index, void *all)
{
    const strings *keys = all;
    size_t first = index * KEYS_PER_TASK;
    return store_remove(archive_store(a),
                        &(strings){keys->items + first, MIN(keys->count - first, KEYS_PER_TASK)});
}

static err *remove_wal(sweeper *s)
{
    strings borrowed = {0};
    VEC_EACH (stored, &s->stock->wal)
        if (plan_removes_wal(s->plan, stored))
            VEC_PUSH(&borrowed, stored->key);
    err *e = run_for_each(archive_engine(s->archive)->size.upload_connections, &borrowed,
                          divide_up(borrowed.count, KEYS_PER_TASK), remove_batch, s->archive);
    VEC_FREE(&borrowed);
    return e;
}

/* One lease covers all the names that start with one segment, so those folders are cleared in turn. */
typedef struct {
    archive *archive;
    strings names;
    const inventory *stock;
} folder_group;
typedef VEC(folder_group) folder_groups;

static err *clear_folder(archive *a, const char *name, const backup_folder *folder, bool was_complete)
{
    AUTO_FREE char *sentinel = sentinel_key(name);
    AUTO_FREE char *prefix = backup_key(name, "");
    bool taken_anew = false;
    TRY(store_exists(archive_store(a), sentinel, &taken_anew));
    if (taken_anew)
        return NULL;
    if (!was_complete)
        log_and_free(LOG_WARNING, store_abort_uploads(archive_store(a), prefix));
    TRY(folder ? store_remove(archive_store(a), &folder->keys) : NULL);
    store_prune_folder(archive_store(a), prefix);
    return NULL;
}

static err *clear_group(void *context, const lease *own)
{
    (void)own;
    const folder_group *group = context;
    VEC_EACH (name, &group->names)
        TRY(clear_folder(group->archive, *name, inventory_folder(group->stock, *name),
                         inventory_backup(group->stock, *name)));
    return NULL;
}

/* A standby's backup or a merge may want the name again, and would write the very keys that are to go. */
static err *clear_under_lease(void *unused, size_t index, void *groups)
{
    (void)unused;
    folder_group *group = (folder_group *)groups + index;
    lease *held = NULL;
    err *e = lease_acquire_to_remove(group->archive, group->names.items[0], &held);
    if (!err_is(e, ERR_CONFLICT))
        return e ? e : lease_work_under(held, clear_group, group);
    err_free(e);
    log_info("leaving the folder of %s, whose name a running job holds", group->names.items[0]);
    return NULL;
}

static void find_folders_to_remove(const sweeper *s, strings *names)
{
    VEC_EACH (v, &s->victims)
        if (v->unlisted)
            strings_add(names, str_copy(v->backup->info->name));
    VEC_EACH (folder, &s->stock->folders)
        if (plan_removes_leftover(s->plan, folder))
            strings_add(names, str_copy(folder->name));
    /* A job that died before it finished one object has left only its lease and its uploads. */
    VEC_EACH (job, &s->stock->jobs)
        if (!job->live && job->kind == JOB_WRITES && s->plan->clears_leftovers &&
            !inventory_folder(s->stock, job->backup) && !strings_contain(names, job->backup))
            strings_add(names, str_copy(job->backup));
    strings_sort(names);
}

static err *remove_folders(sweeper *s)
{
    AUTO_STRINGS strings names = {0};
    folder_groups groups = {0};
    label previous = {""};
    find_folders_to_remove(s, &names);
    VEC_EACH (name, &names) {
        label segment = backup_name_segment(*name);
        if (!*segment.text)
            continue;
        if (groups.count == 0 || !text_equal(segment.text, previous.text))
            VEC_PUSH(&groups, (folder_group){.archive = s->archive, .stock = s->stock});
        strings_add(&VEC_LAST(&groups)->names, str_copy(*name));
        previous = segment;
    }
    err *e = run_for_each(FOLDERS_AT_ONCE, groups.items, groups.count, clear_under_lease, NULL);
    VEC_EACH (group, &groups)
        strings_free(&group->names);
    VEC_FREE(&groups);
    return e;
}

static bool is_obsolete(const sweeper *s, const stored_finding *f, const fingerprints *staying)
{
    const lineage *model = &s->stock->model;
    if (finding_is_of_wal(f))
        return !archive_inherits(s->archive, f->wal.timeline) &&
               (!lineage_has_damaged_wal(model, f) ||
                plan_removes_wal(s->plan,
                                 &(stored_wal){.timeline = f->wal.timeline, .position = f->wal.begin}));
    VEC_EACH (fingerprint, staying)
        if (*fingerprint == f->backup)
            return false;
    return true;
}

/* Removes the findings about what has been deleted, and the holds that have expired. */
static err *remove_obsolete_records(const sweeper *s)
{
    const inventory *stock = s->stock;
    AUTO_STRINGS strings keys = {0};
    fingerprints staying = {0};
    /* A finding may be about a backup or WAL that the model lacks, or that is newer than its listing. */
    bool knows_all = stock->unreadable.count == 0 && !stock->wal_problem;
    VEC_EACH (job, &stock->jobs) {
        knows_all &= job->kind != JOB_WRITES || !job->live;
        if (job->kind != JOB_WRITES && !job->live)
            strings_add(&keys, str_copy(job->key));
    }
    VEC_EACH (backup, &stock->backups)
        if (!plan_removes_backup(s->plan, backup))
            VEC_PUSH(&staying, backup_fingerprint(backup->info));
    VEC_EACH (f, &stock->model.found)
        if (knows_all && is_obsolete(s, f, &staying))
            strings_add(&keys, finding_key(f));
    VEC_FREE(&staying);
    return store_remove(archive_store(s->archive), &keys);
}

/* If a split cannot be recorded, the WAL is the only evidence of it, and must stay. */
static err *remember_split(sweeper *s)
{
    err *e = s->plan->expires_wal ? succession_remember(s->archive, &s->stock->succession) : NULL;
    if (!err_is_full(e) && !err_is(e, ERR_DENIED))
        return e;
    log_and_free(LOG_WARNING, err_wrap(e, "no WAL is deleted until the split is resolved"));
    s->plan->expires_wal = false;
    return NULL;
}

static err *carry_out(sweeper *s)
{
    TRY(for_each_victim(s, save_sentinel));
    /*
     * Reading a large archive takes minutes. A job that began meanwhile must not see its sentinel vanish,
     * even briefly.
     */
    TRY(look_again(s));
    TRY(remember_split(s));
    TRY(write_record(s, false));
    if (s->victims.count > 0)
        TRY(remove_sentinels_unless_needed(s));
    TRY(remove_wal(s));
    TRY(remove_folders(s));
    TRY(remove_obsolete_records(s));
    return write_record(s, true);
}

err *sweep(inventory *stock, retention_plan *plan)
{
    sweeper s = {.archive = stock->model.archive, .stock = stock, .plan = plan};
    find_victims(&s);
    err *e = carry_out(&s);
    VEC_EACH (v, &s.victims)
        buf_free(&v->sentinel);
    VEC_FREE(&s.victims);
    return e;
}
