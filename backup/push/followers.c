#include "backup/push/followers.h"

#include "archive/wal_objects.h"
#include "backup/format/layout.h"
#include "backup/push/chain_lock.h"
#include "backup/push/unfinished_backup.h"
#include "base/log.h"
#include "storage/download.h"
#include "storage/upload.h"

/* The backup waits for a follower whose memory is full, so one that fails is given up soon. */
#define RETRY_SECONDS 10
#define MEMORY_DIVISOR 2
#define COPIES_AT_ONCE 16

typedef struct {
    followers *owner;
    const archive *named;
    archive *archive; /* the same, opened apart */
    unfinished_backup unfinished;
    latch is_settled; /* opens once `takes_parts` is final */
    bool takes_parts; /* then its group exists until `is_released` opens */
    latch may_copy, is_released;
    bool is_complete;
} follower;

struct followers {
    archive *lead;
    const backup_sharing *sharing;
    backup_info *backup;
    const backup_info *parent;
    const history *history;
    uint64_t system_id;
    uint32_t segment_size;
    const backup_index *index; /* set before the followers are released */
    pool *threads;
    task_group group;
    follower items[2 * MOST_MIRRORS];
    size_t count;
};

static err *copy_object(void *context, size_t index, void *objects)
{
    const follower *f = context;
    archive *lead = f->owner->lead;
    const store_object *object = ((const store_object **)objects)[index];
    task_group group;
    group_begin(&group);
    upload *u =
        upload_new(archive_engine(f->archive), archive_store(f->archive), &group, object->key, object->size);
    err *e = download_object(archive_engine(lead), archive_store(lead), object->key, upload_sink(u));
    if (!e && upload_size(u) != object->size)
        e = err_new(ERR_TRANSIENT, "%s/%s has changed since it was listed", archive_location(lead),
                    object->key);
    return group_end(&group, upload_end(u, e));
}

/* The index and the metadata, and the parts that the lead has kept of an interrupted backup. */
static err *copy_the_rest(follower *f)
{
    AUTO_FREE char *folder = backup_key(f->owner->backup->name, "");
    AUTO_LISTING store_listing original = {0}, present = {0};
    VEC(const store_object *) missing = {0};
    TRY(store_list(archive_store(f->owner->lead), &(store_query){.prefix = folder}, &original));
    TRY(store_list(archive_store(f->archive), &(store_query){.prefix = folder}, &present));
    VEC_EACH (object, &original)
        if (!store_listing_find(&present, object->key) && !text_ends_with(object->key, "/" RESUME_OBJECT))
            VEC_PUSH(&missing, object);
    err *e = run_for_each(COPIES_AT_ONCE, missing.items, missing.count, copy_object, f);
    VEC_FREE(&missing);
    return e;
}

/* Whether it has all the files that the lead has of the backup's WAL and timelines. */
static err *has_wal(const follower *f, bool *has_all)
{
    const followers *all = f->owner;
    uint32_t size = all->segment_size;
    AUTO_WAL_OBJECTS wal_objects present = {0};
    size_t at = 0;
    *has_all = true;
    for (lsn start = segment_start(all->backup->start, size); start < all->backup->finish && *has_all;
         start += size) {
        label name = segment_name(history_segment_owner(all->history, start, size), start, size);
        while (at < present.count && strcmp(present.items[at].text.text, name.text) < 0)
            at++;
        if (at == present.count)
            TRY(wal_objects_list(f->archive, name.text, 2 * divide_up(all->backup->finish - start, size),
                                 &present));
        *has_all = at < present.count && text_equal(present.items[at].text.text, name.text);
    }
    VEC_EACH (span, all->history) {
        bool in_lead = false, is_here = true;
        if (span->timeline > 1 && *has_all && !archive_inherits(f->archive, span->timeline))
            TRY(wal_object_exists(f->archive, history_name(span->timeline).text, &is_here));
        TRY(is_here ? NULL : wal_object_exists(all->lead, history_name(span->timeline).text, &in_lead));
        *has_all &= !in_lead;
    }
    return NULL;
}

static err *take_parts_and_the_rest(void *argument)
{
    follower *f = argument;
    const followers *all = f->owner;
    bool has_all = false;
    f->takes_parts = true;
    latch_open(&f->is_settled);
    latch_wait(&f->may_copy);
    err *e = group_wait(&f->unfinished.group);
    if (!e && !(e = cancel_check()))
        e = copy_the_rest(f);
    latch_wait(&f->is_released);
    TRY(e);
    if (!all->index)
        return err_new(ERR_CANCELLED, "the backup has failed");
    f->unfinished.index = *all->index;
    TRY(has_wal(f, &has_all));
    return has_all ? NULL : all->sharing->share_wal(all->lead, f->archive);
}

static err *extend_locks(const follower *f)
{
    AUTO_CATALOG catalog backups = {0};
    if (!store_abilities_of(archive_store(f->archive))->has_locks)
        return NULL;
    backup_info own = *f->owner->backup;
    own.home = f->archive;
    TRY(own.parent ? catalog_load(f->archive, &backups) : NULL);
    return err_wrap(
        chain_lock_extend_late(f->archive, own.parent ? &backups : NULL, &own, f->owner->segment_size),
        "backup %s is complete in %s, but its lock does not hold all that it needs", own.name,
        archive_location(f->archive));
}

/* ERR_ENOUGH unless the follower has the very same parent, whose seal the new backup records. */
static err *find_parent(const follower *f, backup_info *out)
{
    const backup_info *original = f->owner->parent;
    err *e = catalog_get_with_findings(f->archive, original->name, out);
    bool is_same = !e && !out->damage && backup_fingerprint(out) == backup_fingerprint(original);
    TRY(err_ignore(ERR_NOT_FOUND, e));
    return is_same ? NULL : err_new(ERR_ENOUGH, "it lacks the parent");
}

static err *write_backup(follower *f)
{
    followers *all = f->owner;
    AUTO_BACKUP_INFO backup_info parent = {0}, existing = {0};
    chain_member member = {&parent};
    const chain builds_on = {&member, all->parent != NULL};
    uint64_t memory = archive_engine(all->lead)->size.memory / MEMORY_DIVISOR / all->count;
    TRY(archive_open_apart(f->named, memory, RETRY_SECONDS, &f->archive));
    TRY(archive_claim_afresh(f->archive, (cluster_identity){all->system_id, all->segment_size}));
    TRY(all->parent ? find_parent(f, &parent) : NULL);
    f->unfinished = (unfinished_backup){f->archive, all->backup, &builds_on};
    err *e = unfinished_claim(&f->unfinished, &existing);
    if (!e && existing.name)
        e = err_new(ERR_CONFLICT, "it has a backup of that name already");
    if (!e)
        e = unfinished_write(&f->unfinished, take_parts_and_the_rest, f);
    /* The index is only borrowed. */
    f->unfinished.index = (backup_index){0};
    unfinished_end(&f->unfinished);
    return e;
}

static err *follow(void *task)
{
    follower *f = task;
    err *e = write_backup(f);
    f->is_complete = !e;
    if (!f->takes_parts)
        latch_open(&f->is_settled);
    bool is_news = !err_is(e, ERR_ENOUGH) && !err_is(e, ERR_CANCELLED);
    log_and_free(is_news ? LOG_WARNING : LOG_DEBUG,
                 e ? err_wrap(e, "going on without %s", archive_location(f->named)) : extend_locks(f));
    return NULL;
}

followers *followers_begin(archive *lead, const backup_sharing *sharing, backup_info *backup,
                           const backup_info *parent, const history *h, cluster_identity cluster)
{
    if (sharing->others.count == 0)
        return NULL;
    followers *all = NEW(followers);
    *all = (followers){lead,
                       sharing,
                       backup,
                       parent,
                       h,
                       cluster.system_id,
                       cluster.segment_size,
                       .threads = pool_new((unsigned)sharing->others.count, 0)};
    for (size_t i = 0; i < sharing->others.count; i++)
        if (archives_share_key(lead, sharing->others.items[i]))
            all->items[all->count++] = (follower){all, sharing->others.items[i]};
    group_begin(&all->group);
    for (size_t i = 0; i < all->count; i++)
        pool_submit(all->threads, &all->group, follow, &all->items[i]);
    return all;
}

void followers_let_copy(followers *all)
{
    for (size_t i = 0; all && i < all->count; i++)
        latch_open(&all->items[i].may_copy);
}

size_t followers_end(followers *all, const backup_index *index)
{
    size_t complete = 0;
    if (!all)
        return 0;
    all->index = index;
    group_fail(&all->group, index ? NULL : err_new(ERR_CANCELLED, "the backup has failed"));
    followers_let_copy(all);
    for (size_t i = 0; i < all->count; i++)
        latch_open(&all->items[i].is_released);
    err_free(group_end(&all->group, NULL));
    pool_free(all->threads);
    for (size_t i = 0; i < all->count; i++) {
        complete += all->items[i].is_complete;
        archive_close(all->items[i].archive);
    }
    free(all);
    return complete;
}

struct shared_part {
    followers *owner;
    upload *uploads[2 * MOST_MIRRORS]; /* NULL for a follower that has been dropped */
};

shared_part *shared_part_new(followers *all, const char *key, uint64_t size_bound)
{
    if (!all)
        return NULL;
    shared_part *p = NEW(shared_part);
    p->owner = all;
    for (size_t i = 0; i < all->count; i++) {
        follower *f = &all->items[i];
        if (!f->is_settled.is_open)
            latch_wait(&f->is_settled);
        if (f->takes_parts)
            p->uploads[i] = upload_new(archive_engine(f->archive), archive_store(f->archive),
                                       &f->unfinished.group, key, size_bound);
    }
    return p;
}

typedef struct {
    upload *upload;
    const void *data;
    size_t length;
} delivery;

static err *deliver(void *argument)
{
    const delivery *d = argument;
    TRY(cancel_check());
    return sink_write(upload_sink(d->upload), d->data, d->length);
}

static err *end_upload(void *u)
{
    return upload_end(u, cancel_check());
}

/* These two work for the follower's group, so that its failure ends a wait for its memory, and nothing else.
 */
void shared_part_write(shared_part *p, const void *data, size_t length)
{
    for (size_t i = 0; p && i < p->owner->count; i++)
        if (p->uploads[i] && !p->owner->items[i].unfinished.group.failed)
            group_run(&p->owner->items[i].unfinished.group, deliver,
                      &(delivery){p->uploads[i], data, length});
}

void shared_part_end(shared_part *p, bool is_whole)
{
    for (size_t i = 0; p && i < p->owner->count; i++) {
        task_group *group = &p->owner->items[i].unfinished.group;
        if (!p->uploads[i])
            continue;
        group_fail(group, is_whole ? NULL : err_new(ERR_CANCELLED, "the backup has failed"));
        group_run(group, end_upload, p->uploads[i]);
    }
    free(p);
}
