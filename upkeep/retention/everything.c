#include "upkeep/retention/everything.h"

#include <string.h>

#include "archive/fill_hold.h"
#include "archive/policy.h"
#include "backup/catalog/permanence.h"
#include "base/log.h"
#include "base/text.h"
#include "upkeep/retention/sweep.h"
#include "upkeep/versions/freeing.h"

#define FORCE_HINT "`wal-c delete everything FORCE` deletes it regardless"

/* Whatever else lies under the path, another cluster's archive perhaps, is not ours to remove. */
static const char *const folders[] = {BACKUP_FOLDER, WAL_FOLDER, "catchup_005/", OWN_FOLDER};

typedef struct {
    archive *archive;
    bool force;
    object_totals *totals;
} wipe;

static err *refuse_branches(const wipe *w)
{
    const char *here = archive_branch_name(w->archive);
    AUTO_BRANCH_RECORDS branch_records all = {0};
    /* They go with the main archive, but would outlive a branch that they read from. */
    TRY(w->force && !here ? NULL : branch_records_list(archive_store(archive_main(w->archive)), &all));
    VEC_EACH (branch, &all)
        if (text_equal(branch->parent, here))
            return err_hint(err_new(ERR_CONFLICT, "branch %s reads from it", branch->name),
                            here ? "delete that first" : FORCE_HINT);
    return NULL;
}

static err *refuse_permanent(archive *a)
{
    AUTO_BACKUP_LISTING backup_listing listing = {0};
    TRY(catalog_list(a, true, &listing));
    VEC_EACH (backup, &listing)
        if (!backup->metadata || metadata_is_permanent(backup->metadata))
            return err_hint(err_new(ERR_CONFLICT, "backup %s %s permanent", backup->name,
                                    backup->metadata ? "is" : "may be"),
                            FORCE_HINT);
    return NULL;
}

static err *refuse_jobs(archive *a)
{
    AUTO_LEASED_JOBS leased_jobs jobs = {0};
    TRY(leases_list(a, &jobs));
    VEC_EACH (job, &jobs)
        if (job->live && job->kind != JOB_REPLAYS_WAL)
            return err_hint(job->kind == JOB_WRITES
                                ? err_new(ERR_CONFLICT, "backup %s is running", job->backup)
                                : err_new(ERR_CONFLICT, "a restore or copy is running, in %s", job->holder),
                            FORCE_HINT);
    return NULL;
}

static err *refuse_holds(archive *a)
{
    AUTO_FILL_HOLDS fill_holds holds = {0};
    TRY(fill_holds_list(a, &holds));
    if (holds.count == 0)
        return NULL;
    AUTO_FREE char *holder = fill_hold_describe(holds.items);
    return err_hint(err_new(ERR_CONFLICT, "%s reads from it", holder), FORCE_HINT);
}

static err *find_keys(const wipe *w, const lease *own, strings *keys)
{
    TRY(refuse_branches(w));
    TRY(w->force ? NULL : refuse_permanent(w->archive));
    TRY(w->force ? NULL : refuse_jobs(w->archive));
    TRY(w->force ? NULL : refuse_holds(w->archive));
    *w->totals = (object_totals){0};
    for (size_t i = 0; i < COUNT_OF(folders); i++) {
        AUTO_LISTING store_listing objects = {0};
        TRY(store_list(archive_store(w->archive), &(store_query){.prefix = folders[i]}, &objects));
        VEC_EACH (object, &objects) {
            /* The policy stays, so that a new archive at this address is still locked as it asks. */
            bool is_kept_policy = !w->force && text_starts_with(object->key, POLICY_FOLDER);
            if (is_kept_policy || (own && lease_has_key(own, object->key)))
                continue;
            strings_add(keys, str_copy(object->key));
            w->totals->objects++;
            w->totals->bytes += object->size;
        }
    }
    return NULL;
}

static bool is_branch_record(const char *key)
{
    return text_starts_with(key, BRANCH_FOLDER) && !strchr(key + strlen(BRANCH_FOLDER), '/');
}

static err *remove_all(void *context, const lease *own)
{
    const wipe *w = context;
    AUTO_STRINGS strings keys = {0};
    TRY(find_keys(w, own, &keys));
    /* Nothing may stay listed without its data. A child's name sorts after its parent's. */
    for (size_t i = keys.count; i-- > 0;)
        if (is_branch_record(keys.items[i]) || text_ends_with(keys.items[i], SENTINEL_SUFFIX))
            TRY(store_remove_one(archive_store(w->archive), keys.items[i]));
    for (size_t i = 0; i < COUNT_OF(folders); i++)
        log_and_free(LOG_WARNING, store_abort_uploads(archive_store(w->archive), folders[i]));
    TRY(store_remove(archive_store(w->archive), &keys));
    store_prune_folder(archive_store(w->archive), BACKUP_FOLDER);
    store_prune_folder(archive_store(w->archive), BRANCH_FOLDER);
    return NULL;
}

err *delete_everything(archive *a, bool force, bool confirm, object_totals *out)
{
    wipe w = {a, force, out};
    AUTO_STRINGS strings keys = {0};
    TRY(archive_load_branch(a));
    TRY(err_wrap(find_keys(&w, NULL, &keys), "nothing is deleted"));
    TRY(confirm && keys.count > 0 ? sweep_exclusively(a, remove_all, &w) : NULL);
    if (confirm)
        free_all_versions(a);
    return NULL;
}
