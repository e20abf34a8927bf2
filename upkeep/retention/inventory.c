/*
 * Reads the archive for a plan while other hosts go on writing to it.
 *
 * The listings are taken at different moments, so their order matters, and the functions below say why. A
 * backup that is finished in between counts as a running job. An object whose name is not understood is left
 * out, and so is never deleted.
 */
#include "upkeep/retention/inventory.h"

#include <string.h>

#include "backup/catalog/permanence.h"
#include "backup/format/layout.h"
#include "upkeep/retention/assess.h"
#include "wal/objects/tails.h"

#define UPPER_HEX "0123456789ABCDEF"

bool inventory_keeps_timeline(const inventory *stock, timeline_id id)
{
    VEC_EACH (kept, &stock->kept_timelines)
        if (*kept == id)
            return true;
    return false;
}

stored_backup *inventory_backup(const inventory *stock, const char *name)
{
    VEC_EACH (backup, &stock->backups)
        if (!backup->inherited && text_equal(backup->info->name, name))
            return backup;
    return NULL;
}

static int compare_folders(const void *a, const void *b)
{
    return strcmp(((const backup_folder *)a)->name, ((const backup_folder *)b)->name);
}

const backup_folder *inventory_folder(const inventory *stock, const char *name)
{
    backup_folder wanted = {.name = (char *)name};
    return stock->folders.count
               ? bsearch(&wanted, stock->folders.items, stock->folders.count, sizeof wanted, compare_folders)
               : NULL;
}

lsn inventory_name_start(const inventory *stock, const char *name)
{
    wal_name segment;
    return wal_name_parse(backup_name_segment(name).text, &segment)
               ? wal_name_start(&segment, stock->model.tree.segment_size)
               : LSN_NEVER;
}

/* WAL-G records no segment size, so the model's may be a guess. */
static err *check_segment_size(const inventory *stock)
{
    uint32_t size = stock->model.tree.segment_size;
    VEC_EACH (backup, &stock->model.backups) {
        lsn named = inventory_name_start(stock, backup->name);
        if (named > backup->start || backup->start - named > size)
            return err_new(ERR_CORRUPT, "the name of backup %s does not fit WAL segments of %s", backup->name,
                           format_size(size).text);
    }
    return NULL;
}

static err *load_model(archive *a, inventory *stock)
{
    cluster_identity owner;
    TRY(archive_owner(a, &owner));
    err *e = lineage_load(a, TIMELINES_WITH_WAL, &stock->model);
    if (!e)
        e = check_segment_size(stock);
    /* The positions and timelines of two clusters cannot be compared. */
    if (!e)
        e = err_as(ERR_CORRUPT, catalog_check_one_cluster(&stock->model.backups));
    if (!e)
        e = succession_judge(a, &stock->model.tree, &stock->succession);
    if (!e)
        return succession_timelines_to_keep(a, &stock->model.tree, &stock->succession,
                                            &stock->kept_timelines);
    if (!err_is(e, ERR_NOT_FOUND) && !err_is(e, ERR_CORRUPT))
        return e;
    stock->wal_problem = e;
    lineage_free(&stock->model);
    stock->model =
        (lineage){.archive = a, .tree.segment_size = owner.segment_size ? owner.segment_size : MIB};
    return catalog_load(a, &stock->model.backups);
}

static void add_to_folder(inventory *stock, const store_object *object)
{
    const char *path = object->key + strlen(BACKUP_FOLDER), *inside = strchr(path, '/');
    AUTO_FREE char *name = str_copy_n(path, inside ? (size_t)(inside - path) : 0);
    if (!inside || !*backup_name_segment(name).text)
        return;
    if (stock->folders.count == 0 || !text_equal(VEC_LAST(&stock->folders)->name, name))
        VEC_PUSH(&stock->folders, (backup_folder){.name = str_copy(name)});
    backup_folder *folder = VEC_LAST(&stock->folders);
    strings_add(&folder->keys, str_copy(object->key));
    folder->bytes += object->size;
    folder->part_bytes += text_starts_with(inside, "/tar_partitions/") ? object->size : 0;
    folder->last_write = MAX(folder->last_write, object->modified);
    if (strchr(inside + 1, '/'))
        folder->last_content_write = MAX(folder->last_content_write, object->modified);
    folder->has_index |= text_starts_with(inside, "/index/");
    folder->has_index_root |= text_starts_with(inside, "/index/root.");
}

static err *load_folders(archive *a, inventory *stock)
{
    AUTO_LISTING store_listing objects = {0};
    TRY(store_list(archive_store(a), &(store_query){.prefix = BACKUP_FOLDER}, &objects));
    VEC_EACH (object, &objects)
        add_to_folder(stock, object);
    VEC_SORT(&stock->folders, compare_folders);
    return NULL;
}

/* A segment in any codec, its .partial and .backup files, and WAL-G's notes on it. No timeline history. */
static bool place_by_segment_name(const char *file, uint32_t segment_size, stored_wal *stored)
{
    wal_name name;
    if (strspn(file, UPPER_HEX) != SEGMENT_NAME_LENGTH || strchr(file, '/') ||
        !wal_name_parse(label_of("%.*s", SEGMENT_NAME_LENGTH, file).text, &name))
        return false;
    const char *rest = file + SEGMENT_NAME_LENGTH;
    stored->holds_records = text_equal(rest, codec_extension(codec_of_key(file)));
    stored->timeline = name.timeline;
    stored->position = wal_name_start(&name, segment_size);
    return stored->position != LSN_NEVER;
}

/* "TIMELINE-END", where END is the LSN up to which it has records. */
static bool place_by_end(const char *file, uint32_t segment_size, stored_wal *stored)
{
    if (strspn(file, UPPER_HEX) != 8 || file[8] != '-' || strspn(file + 9, UPPER_HEX) != 16)
        return false;
    stored->timeline = (timeline_id)strtoul(file, NULL, 16);
    stored->position = segment_start(strtoull(file + 9, NULL, 16) - 1, segment_size);
    return true;
}

static bool place_tail(const char *file, uint32_t segment_size, stored_wal *stored)
{
    tail_object tail;
    if (!tail_parse_name(file, &tail))
        return false;
    stored->timeline = tail.timeline;
    stored->position = segment_start(tail.begin, segment_size);
    return true;
}

/*
 * Every folder whose objects go when the WAL at their position does. An object whose name gives no position
 * stays.
 */
static const struct {
    const char *prefix;
    bool (*place)(const char *file, uint32_t segment_size, stored_wal *stored);
} wal_folders[] = {
    {WAL_FOLDER, place_by_segment_name},
    {OWN_FOLDER "partial/", place_by_end},
    {TAIL_FOLDER, place_tail},
};

static err *load_wal(archive *a, inventory *stock)
{
    for (size_t i = 0; i < COUNT_OF(wal_folders); i++) {
        AUTO_LISTING store_listing objects = {0};
        TRY(store_list(archive_store(a), &(store_query){.prefix = wal_folders[i].prefix}, &objects));
        VEC_EACH (object, &objects) {
            stored_wal stored = {.key = object->key, .size = object->size, .modified = object->modified};
            const char *file = object->key + strlen(wal_folders[i].prefix);
            if (!wal_folders[i].place(file, stock->model.tree.segment_size, &stored))
                continue;
            VEC_PUSH(&stock->wal, stored);
            object->key = NULL;
        }
    }
    return NULL;
}

static bool is_known(const inventory *stock, const char *name)
{
    VEC_EACH (backup, &stock->model.backups)
        if (backup->home == stock->model.archive && text_equal(backup->name, name))
            return true;
    return strings_contain(&stock->unreadable, name);
}

/* A sentinel that the model lacks is new, or else damaged. */
static err *note_sentinel(inventory *stock, const char *name)
{
    AUTO_BACKUP_INFO backup_info backup = {0};
    err *e = catalog_get(stock->model.archive, name, &backup);
    if (!e)
        VEC_PUSH(&stock->jobs, (leased_job){str_copy(name), str_copy(backup.parent), true});
    if (err_is(e, ERR_CORRUPT))
        strings_add(&stock->unreadable, str_copy(name));
    return err_ignore(ERR_CORRUPT, err_ignore(ERR_NOT_FOUND, e));
}

/*
 * A server renews its hold under the same key, so one that had expired at an earlier listing may be live
 * again.
 */
static void forget_dead_readers(leased_jobs *jobs)
{
    AUTO_LEASED_JOBS leased_jobs dead = {0};
    size_t kept = 0;
    VEC_EACH (job, jobs) {
        if (job->live || job->kind == JOB_WRITES)
            jobs->items[kept++] = *job;
        else
            VEC_PUSH(&dead, *job);
    }
    jobs->count = kept;
}

/*
 * A job writes its sentinel or its fill hold before it gives up its lease, so looking in the other order
 * could miss both.
 */
err *inventory_refresh_users(inventory *stock)
{
    archive *a = stock->model.archive;
    AUTO_BACKUP_LISTING backup_listing listing = {0};
    forget_dead_readers(&stock->jobs);
    TRY(leases_list(a, &stock->jobs));
    err *e = catalog_list(a, false, &listing);
    VEC_EACH (backup, &stock->backups)
        backup->is_unlisted = !backup->inherited;
    VEC_EACH (listed, &listing) {
        stored_backup *backup = inventory_backup(stock, listed->name);
        if (backup)
            backup->is_unlisted = false;
    }
    VEC_EACH (listed, &listing)
        if (!e && !is_known(stock, listed->name))
            e = note_sentinel(stock, listed->name);
    TRY(e);
    branch_records_free(&stock->branches);
    TRY(branch_records_list(archive_store(archive_main(a)), &stock->branches));
    fill_holds_free(&stock->holds);
    return fill_holds_list_among(a, &stock->branches, &stock->holds);
}

err *inventory_read_mark(stored_backup *backup)
{
    const backup_info *info = backup->info;
    AUTO_JSON json_t *metadata = NULL;
    err *e = catalog_metadata(info->home, info->name, &metadata);
    /* Old versions of WAL-G wrote no metadata, and no times in the sentinel. */
    bool never_had_any = err_is(e, ERR_NOT_FOUND) && info->start_time == 0;
    backup->mark = e && !never_had_any               ? MARK_UNKNOWN
                   : metadata_is_permanent(metadata) ? MARK_PERMANENT
                                                     : MARK_NONE;
    if (!e && !backup->metadata)
        backup->metadata = json_incref(metadata);
    return err_ignore(ERR_CORRUPT, err_ignore(ERR_NOT_FOUND, e));
}

static void read_time(const json_t *metadata, const char *key, instant *when)
{
    const char *text = json_member_text(metadata, key);
    if (text && *when == 0)
        err_free(parse_instant(text, when));
}

static err *load_metadata(void *unused, size_t index, void *backups)
{
    (void)unused;
    stored_backup *backup = (stored_backup *)backups + index;
    TRY(backup->inherited ? NULL : inventory_read_mark(backup));
    read_time(backup->metadata, "start_time", &backup->started);
    read_time(backup->metadata, "finish_time", &backup->finished);
    backup->is_snapshot = backup->folder && backup->folder->part_bytes == 0 && !backup->info->has_index &&
                          text_equal(json_member_text(backup->metadata, "user_data"), "volume-snapshot");
    return NULL;
}

static void add_unreadable_to_model(inventory *stock)
{
    VEC_EACH (name, &stock->unreadable) {
        lsn start = inventory_name_start(stock, *name);
        VEC_PUSH(&stock->model.backups,
                 (backup_info){
                     .home = stock->model.archive, .name = str_copy(*name), .start = start, .finish = start});
    }
    catalog_sort(&stock->model.backups);
}

/* The folders are listed after the sentinels, so that a complete backup's is never seen half written. */
err *inventory_load(archive *a, inventory *out)
{
    *out = (inventory){0};
    TRY(load_model(a, out));
    TRY(load_folders(a, out));
    TRY(out->wal_problem ? NULL : load_wal(a, out));
    TRY(expiry_record_get(a, &out->expired));
    TRY(inventory_refresh_users(out));
    add_unreadable_to_model(out);
    assess_list_backups(out);
    TRY(run_for_each(archive_engine(a)->size.download_connections, out->backups.items, out->backups.count,
                     load_metadata, NULL));
    assess_backups(out);
    return NULL;
}

void inventory_free(inventory *stock)
{
    VEC_EACH (folder, &stock->folders) {
        free(folder->name);
        strings_free(&folder->keys);
    }
    VEC_FREE(&stock->folders);
    VEC_EACH (backup, &stock->backups)
        json_decref(backup->metadata);
    VEC_FREE(&stock->backups);
    VEC_EACH (stored, &stock->wal)
        free(stored->key);
    VEC_FREE(&stock->wal);
    strings_free(&stock->unreadable);
    succession_free(&stock->succession);
    VEC_FREE(&stock->kept_timelines);
    wal_ranges_free(&stock->sound_wal);
    expiry_record_free(&stock->expired);
    leased_jobs_free(&stock->jobs);
    branch_records_free(&stock->branches);
    fill_holds_free(&stock->holds);
    peer_records_free(&stock->peers);
    err_free(stock->wal_problem);
    lineage_free(&stock->model);
}
