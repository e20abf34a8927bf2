/*
 * An object is locked from the moment it is written, so an incremental would outlast the locks of the backups
 * that it builds on, and be useless once somebody deleted those. Each locked incremental therefore extends
 * the locks of its chain, and of the WAL that makes it consistent, to its own date. History files are written
 * once and needed by every later backup, so full backups extend those too. A backup that is copied or merged
 * gets its lock then, and so extends the same.
 */
#include "backup/push/chain_lock.h"

#include "archive/policy.h"
#include "archive/wal_objects.h"
#include "backup/format/layout.h"
#include "base/log.h"

/* The sentinel is written, and so locked, a little after we have finished. */
#define SENTINEL_MARGIN_SECONDS 600.0
/* The most during one backup. A copied backup's timelines come from its sentinel, which may be damaged. */
#define MOST_PROMOTIONS 10000

typedef struct {
    store *store;
    char *key;
} needed_object;

typedef VEC(needed_object) needed_objects;

static void needed_objects_free(needed_objects *objects)
{
    VEC_EACH (object, objects)
        free(object->key);
    VEC_FREE(objects);
}
#define AUTO_NEEDED __attribute__((cleanup(needed_objects_free)))

/* `out->until` stays 0 unless the policy asks for a lock. */
static err *lock_by_policy(archive *a, object_lock *out)
{
    AUTO_OBJECT_RULES object_rules rules = {0};
    *out = (object_lock){0};
    TRY(store_abilities_of(archive_store(a))->has_locks ? archive_object_rules(a, &rules) : NULL);
    double seconds = rules.locked_seconds + MIN(rules.locked_seconds, SENTINEL_MARGIN_SECONDS);
    instant now = clock_now() + MAX(store_read_clock(archive_store(a)).offset, 0);
    if (seconds > 0)
        *out = (object_lock){now + (instant)(seconds * MICROS_PER_SECOND), rules.is_compliance};
    return NULL;
}

/* A bucket can lock new objects by itself. Credentials that may not read locks leave that unknown. */
static err *lock_of_backup(archive *a, const backup_info *backup, object_lock *out)
{
    TRY(lock_by_policy(a, out));
    if (out->until || !store_abilities_of(archive_store(a))->has_locks)
        return NULL;
    AUTO_FREE char *key = backup_key(backup->name, METADATA_OBJECT);
    err *e = store_read_lock(archive_store(a), key, out);
    if (out->until)
        out->until += (instant)SENTINEL_MARGIN_SECONDS * MICROS_PER_SECOND;
    log_and_free(LOG_DEBUG, e);
    return cancel_check();
}

err *chain_lock_try(archive *a, const chain *parent)
{
    object_lock lock;
    TRY(lock_by_policy(a, &lock));
    for (size_t i = 0; lock.until && i < parent->count; i += MAX(parent->count - 1, 1)) {
        AUTO_FREE char *key = sentinel_key(parent->items[i].backup->name);
        TRY(store_extend_lock(archive_store(a), key, lock));
    }
    return NULL;
}

static err *add_member(const backup_info *member, needed_objects *out)
{
    AUTO_FREE char *folder = backup_key(member->name, "");
    AUTO_LISTING store_listing objects = {0};
    TRY(store_list(archive_store(member->home), &(store_query){.prefix = folder}, &objects));
    VEC_PUSH(out, (needed_object){archive_store(member->home), sentinel_key(member->name)});
    VEC_EACH (object, &objects)
        VEC_PUSH(out, (needed_object){archive_store(member->home), str_copy(object->key)});
    return NULL;
}

/* A history file that was lost before archiving began is no concern of this backup's. */
static err *add_wal_file(archive *a, const char *name, needed_objects *out)
{
    wal_object found;
    archive *holder = NULL;
    err *e = wal_object_locate(a, name, &found, &holder);
    if (!e)
        VEC_PUSH(out, (needed_object){archive_store(holder), wal_object_key(name, found.codec)});
    return err_ignore(ERR_NOT_FOUND, e);
}

static err *add_own_wal(archive *a, const backup_info *backup, uint32_t segment_size, needed_objects *out)
{
    lsn first = segment_start(backup->start, segment_size);
    size_t count = divide_up(backup->finish - first, segment_size);
    if (backup->finish_timeline - backup->timeline > MOST_PROMOTIONS)
        return err_new(ERR_CORRUPT, "backup %s ends on a timeline that it cannot have reached", backup->name);
    for (timeline_id step = 0; step <= backup->finish_timeline - backup->timeline; step++) {
        timeline_id timeline = backup->timeline + step;
        AUTO_WAL_OBJECTS wal_objects present = {0};
        /* Backup history files and copies in other codecs lie among the segments. */
        TRY(wal_objects_list(a, segment_name(timeline, first, segment_size).text, 2 * count + 8, &present));
        VEC_EACH (object, &present)
            if (object->name.kind == WAL_SEGMENT && object->name.timeline == timeline &&
                wal_name_start(&object->name, segment_size) < backup->finish)
                VEC_PUSH(out,
                         (needed_object){archive_store(a), wal_object_key(object->text.text, object->codec)});
    }
    return NULL;
}

static err *extend_one(void *lock, size_t index, void *items)
{
    const needed_object *object = &((needed_object *)items)[index];
    return store_extend_lock(object->store, object->key, *(object_lock *)lock);
}

static err *extend_with_histories(archive *a, const history *h, object_lock lock, needed_objects *needed)
{
    VEC_EACH (span, h)
        TRY(span->timeline > 1 ? add_wal_file(a, history_name(span->timeline).text, needed) : NULL);
    return run_for_each(archive_engine(a)->size.upload_connections, needed->items, needed->count, extend_one,
                        &lock);
}

err *chain_lock_extend(archive *a, const backup_info *backup, const chain *parent, const history *h,
                       uint32_t segment_size)
{
    AUTO_NEEDED needed_objects needed = {0};
    object_lock lock;
    TRY(parent->count > 0 ? lock_of_backup(a, backup, &lock) : lock_by_policy(a, &lock));
    if (!lock.until)
        return NULL;
    VEC_EACH (member, parent)
        TRY(add_member(member->backup, &needed));
    if (parent->count > 0)
        TRY(add_own_wal(a, backup, segment_size, &needed));
    return extend_with_histories(a, h, lock, &needed);
}

/* `copy` may lack the key that opens the history file. Only the timeline itself is known then. */
static err *read_ancestry(archive *a, timeline_id timeline, history *out)
{
    err *e = timeline > 1 ? wal_object_history(a, timeline, out) : NULL;
    if (e) {
        history_free(out);
        VEC_PUSH(out, (history_span){timeline});
    }
    return err_ignore(ERR_KEY, err_ignore(ERR_CORRUPT, err_ignore(ERR_NOT_FOUND, e)));
}

err *chain_lock_extend_late(archive *a, const catalog *backups, const backup_info *backup,
                            uint32_t segment_size)
{
    AUTO_NEEDED needed_objects needed = {0};
    AUTO_HISTORY history h = {0};
    object_lock lock;
    TRY(lock_of_backup(a, backup, &lock));
    if (!lock.until)
        return NULL;
    for (const backup_info *member = backup; member->parent && (member = catalog_parent(backups, member));)
        TRY(add_member(member, &needed));
    TRY(add_own_wal(a, backup, segment_size, &needed));
    TRY(read_ancestry(a, backup->finish_timeline, &h));
    return extend_with_histories(a, &h, lock, &needed);
}
