#include "backup/push/unfinished_backup.h"

#include "backup/format/layout.h"
#include "backup/push/manifest.h"
#include "backup/push/resume.h"
#include "base/log.h"

#define CLEAN_UP_SECONDS 10

static err *check_chain(void *unfinished)
{
    const unfinished_backup *u = unfinished;
    if (u->builds_on->count == 0)
        return NULL;
    return err_hint(chain_check_sentinels(u->builds_on), "this backup builds on it; run the command again");
}

static err *find_rival_or_clear_folder(void *argument)
{
    unfinished_backup *u = argument;
    const char *name = u->backup->name;
    AUTO_FREE char *prefix =
        str_format(BACKUP_FOLDER BACKUP_NAME_PREFIX "%s", backup_name_segment(name).text);
    AUTO_FREE char *folder = backup_key(name, "");
    AUTO_LISTING store_listing objects = {0};
    AUTO_STRINGS strings leftovers = {0};
    TRY(store_list(archive_store(u->archive), &(store_query){.prefix = prefix}, &objects));
    AUTO_FREE char *mark = backup_key(name, RESUME_OBJECT);
    u->is_marked = u->resumes && store_listing_find(&objects, mark);
    VEC_EACH (object, &objects) {
        if (text_starts_with(object->key, folder) && !(u->is_marked && resume_looks_at(object->key)))
            strings_add(&leftovers, str_copy(object->key));
        AUTO_FREE char *other = sentinel_backup_name(object->key);
        if (other && (u->backup->parent || text_equal(other, name)))
            return catalog_get_with_findings(u->archive, other, u->existing);
    }
    u->may_be_complete = false;
    return store_remove(archive_store(u->archive), &leftovers);
}

err *unfinished_claim(unfinished_backup *u, backup_info *existing)
{
    const char *reads = u->builds_on->count > 0 ? u->builds_on->items[0].backup->name : NULL;
    u->may_be_complete = true;
    TRY(lease_acquire(u->archive, u->backup->name, reads, &u->lease));
    u->existing = existing;
    return RUN_TOGETHER(u, find_rival_or_clear_folder, check_chain);
}

err *unfinished_yield(unfinished_backup *u)
{
    TRY(lease_release(u->lease));
    lease_free(u->lease);
    u->lease = NULL;
    return NULL;
}

/* A merged backup stands alone, so it outlives the chain that it was read from. */
static err *check_parent(void *unfinished)
{
    return ((unfinished_backup *)unfinished)->backup->parent ? check_chain(unfinished) : NULL;
}

static err *check_lease(void *unfinished)
{
    return lease_check(((unfinished_backup *)unfinished)->lease);
}

static err *check_parts(void *unfinished)
{
    const unfinished_backup *u = unfinished;
    return manifest_check_parts(u->archive, u->backup, &u->index);
}

static err *complete(unfinished_backup *u)
{
    /*
     * Remove the mark before checking the lease. A job that takes our parts must have seen the mark under its
     * own lease on this name, so the check then fails.
     */
    AUTO_FREE char *mark = backup_key(u->backup->name, RESUME_OBJECT);
    TRY(u->is_marked ? store_remove_one(archive_store(u->archive), mark) : NULL);
    double checked_at = clock_elapsed();
    TRY(RUN_TOGETHER(u, check_lease, check_parent, check_parts));
    AUTO_FREE char *key = sentinel_key(u->backup->name);
    AUTO_BUF buf sentinel = {0};
    sentinel_encode(u->backup, &u->index.tablespaces, &sentinel);
    u->may_be_complete = true;
    TRY(store_create_bytes(archive_store(u->archive), key, sentinel.data, sentinel.length));
    /* After a long pause, another job may have cleared the folder before the sentinel arrived. */
    err *e = clock_elapsed() - checked_at > LEASE_RENEWAL_SECONDS ? lease_check(u->lease) : NULL;
    if (!e)
        e = check_parent(u);
    return err_is(e, ERR_CONFLICT) ? err_first(e, store_remove_one(archive_store(u->archive), key)) : e;
}

err *unfinished_write(unfinished_backup *u, task_function fill, void *argument)
{
    timer renewal;
    /* All of a backup's parts have one codec, even if the policy changes meanwhile. */
    archive_begin_backup(u->archive);
    u->index.codec = archive_form(u->archive).codec;
    u->index.key_id = keyring_writer_id(archive_keys(u->archive));
    group_begin(&u->group);
    lease_keep(u->lease, &renewal, &u->group);
    err *e = fill(argument);
    if (!e)
        e = group_wait(&u->group);
    group_fail(&u->group, e);
    timer_stop(&renewal);
    TRY(group_end(&u->group, NULL));
    return complete(u);
}

static err *clear_unless_resumable(const unfinished_backup *u)
{
    AUTO_FREE char *folder = backup_key(u->backup->name, "");
    bool resumable = false;
    TRY(lease_check(u->lease));
    if (u->is_marked)
        TRY(resume_is_possible(u->archive, u->backup->name, &resumable));
    if (!resumable)
        return store_remove_under(archive_store(u->archive), folder);
    log_info("the finished parts of %s stay, for the next backup to resume from", u->backup->name);
    return NULL;
}

static err *clean_up(void *argument)
{
    unfinished_backup *u = argument;
    err *e = u->may_be_complete ? NULL : clear_unless_resumable(u);
    /* After any other failure the lease stays, so that the next job clears the folder's uploads. */
    return e && !err_is(e, ERR_CONFLICT) ? e : err_first(e, lease_release(u->lease));
}

void unfinished_end(unfinished_backup *u)
{
    if (u->lease)
        log_and_free(LOG_WARNING, err_wrap(run_shielded(CLEAN_UP_SECONDS, clean_up, u), "clean up"));
    lease_free(u->lease);
    backup_index_free(&u->index);
}
