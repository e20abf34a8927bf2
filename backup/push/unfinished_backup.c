#include "backup/push/unfinished_backup.h"

#include <string.h>

#include "archive/policy.h"
#include "backup/format/layout.h"
#include "backup/push/manifest.h"
#include "backup/push/resume.h"
#include "base/log.h"

#define CLEAN_UP_SECONDS 10

static err *check_chain(const unfinished_backup *d)
{
    if (d->builds_on->count == 0)
        return NULL;
    return err_hint(chain_check_sentinels(d->builds_on), "this backup builds on it; run the command again");
}

static bool stands_in_the_way(const backup_info *backup, const char *name)
{
    return backup->parent || text_equal(name, backup->name);
}

typedef struct {
    unfinished_backup *draft;
    backup_info *existing;
} name_claim;

static err *look_around(void *argument)
{
    const name_claim *claim = argument;
    unfinished_backup *d = claim->draft;
    const char *name = d->backup->name;
    AUTO_FREE char *prefix =
        str_format(BACKUP_FOLDER BACKUP_NAME_PREFIX "%s", backup_name_segment(name).text);
    AUTO_FREE char *folder = backup_key(name, "");
    AUTO_LISTING store_listing objects = {0};
    AUTO_STRINGS strings leftovers = {0};
    TRY(store_list(archive_store(d->archive), &(store_query){.prefix = prefix}, &objects));
    AUTO_FREE char *mark = backup_key(name, RESUME_OBJECT);
    d->is_marked = d->resumes && store_listing_find(&objects, mark);
    VEC_EACH (object, &objects) {
        const char *file = object->key + strlen(BACKUP_FOLDER);
        if (text_starts_with(object->key, folder) && !(d->is_marked && resume_looks_at(object->key)))
            strings_add(&leftovers, str_copy(object->key));
        if (strchr(file, '/') || !text_ends_with(file, SENTINEL_SUFFIX))
            continue;
        AUTO_FREE char *other = str_copy_n(file, strlen(file) - strlen(SENTINEL_SUFFIX));
        if (stands_in_the_way(d->backup, other))
            return catalog_get_with_findings(d->archive, other, claim->existing);
    }
    d->may_be_complete = false;
    return store_remove(archive_store(d->archive), &leftovers);
}

static err *check_claimed_chain(void *claim)
{
    return check_chain(((name_claim *)claim)->draft);
}

err *draft_claim(unfinished_backup *d, backup_info *existing)
{
    const char *reads = d->builds_on->count > 0 ? d->builds_on->items[0].backup->name : NULL;
    d->may_be_complete = true;
    TRY(lease_acquire(d->archive, d->backup->name, reads, &d->lease));
    name_claim claim = {d, existing};
    return RUN_TOGETHER(&claim, look_around, check_claimed_chain);
}

err *draft_yield(unfinished_backup *d)
{
    TRY(lease_release(d->lease));
    lease_free(d->lease);
    d->lease = NULL;
    return NULL;
}

/* A merged backup stands alone, so it outlives the chain that it was read from. */
static err *check_parent(void *draft)
{
    const unfinished_backup *d = draft;
    return d->backup->parent ? check_chain(d) : NULL;
}

static err *check_lease(void *draft)
{
    return lease_check(((unfinished_backup *)draft)->lease);
}

static err *check_parts(void *draft)
{
    const unfinished_backup *d = draft;
    return manifest_check_parts(d->archive, d->backup->name, &d->index);
}

static err *complete(unfinished_backup *d)
{
    /* The mark goes first: a backup that takes this one's parts then breaks the lease before its check. */
    AUTO_FREE char *mark = backup_key(d->backup->name, RESUME_OBJECT);
    TRY(d->is_marked ? store_remove_one(archive_store(d->archive), mark) : NULL);
    double checked_at = clock_elapsed();
    TRY(RUN_TOGETHER(d, check_lease, check_parent, check_parts));
    AUTO_FREE char *key = sentinel_key(d->backup->name);
    AUTO_BUF buf sentinel = {0};
    sentinel_encode(d->backup, &d->index.tablespaces, &sentinel);
    d->may_be_complete = true;
    TRY(store_create_bytes(archive_store(d->archive), key, sentinel.data, sentinel.length));
    /* After a long pause, another job may have cleared the folder before the sentinel arrived. */
    err *e = clock_elapsed() - checked_at > LEASE_RENEWAL_SECONDS ? lease_check(d->lease) : NULL;
    if (!e)
        e = check_parent(d);
    return err_is(e, ERR_CONFLICT) ? err_first(e, store_remove_one(archive_store(d->archive), key)) : e;
}

err *draft_write(unfinished_backup *d, task_function fill, void *argument)
{
    timer renewal;
    /* All of a backup's parts have one codec, even if the policy changes meanwhile. */
    archive_begin_backup(d->archive);
    d->index.codec = archive_form(d->archive).codec;
    d->index.key_id = keyring_writer_id(archive_keys(d->archive));
    group_begin(&d->group);
    lease_keep(d->lease, &renewal, &d->group);
    err *e = fill(argument);
    if (!e)
        e = group_wait(&d->group);
    group_fail(&d->group, e);
    timer_stop(&renewal);
    TRY(group_end(&d->group, NULL));
    return complete(d);
}

static err *clear_unless_resumable(const unfinished_backup *d)
{
    AUTO_FREE char *folder = backup_key(d->backup->name, "");
    bool resumable = false;
    TRY(lease_check(d->lease));
    if (d->is_marked)
        TRY(resume_is_possible(d->archive, d->backup->name, &resumable));
    if (!resumable)
        return store_remove_under(archive_store(d->archive), folder);
    log_info("the finished parts of %s stay, for the next backup to resume from", d->backup->name);
    return NULL;
}

static err *clean_up(void *argument)
{
    unfinished_backup *d = argument;
    err *e = d->may_be_complete ? NULL : clear_unless_resumable(d);
    /* After any other failure the lease stays, so that the next job clears the folder's uploads. */
    return e && !err_is(e, ERR_CONFLICT) ? e : err_first(e, lease_release(d->lease));
}

void draft_end(unfinished_backup *d)
{
    if (d->lease)
        log_and_free(LOG_WARNING, err_wrap(run_shielded(CLEAN_UP_SECONDS, clean_up, d), "clean up"));
    lease_free(d->lease);
    backup_index_free(&d->index);
}
