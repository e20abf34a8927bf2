#include "backup/push/resume.h"

#include <string.h>

#include "backup/format/layout.h"
#include "backup/push/part_match.h"
#include "base/log.h"
#include "base/wire.h"
#include "storage/upload.h"

#define MARK_MAGIC "WALCOPEN"

typedef struct {
    index_part summary; /* has the name that it was found under, until it is kept */
    entry_run entries;
    uint64_t held_size;
    char *new_name; /* NULL if it could not be copied */
} found_part;

/* The folder of one interrupted backup. */
typedef struct {
    const resume_request *request;
    bool *seed_is_fixed;
    const char *name;
    store_listing objects;
    VEC(found_part) equal;
    size_t finished;
    atomic_bool copy_failed;
} interrupted;

err *resume_list_unfinished(archive *a, strings *names)
{
    AUTO_LISTING store_listing objects = {0};
    TRY(store_list(archive_store(a), &(store_query){.prefix = BACKUP_FOLDER, .shallow = true}, &objects));
    VEC_EACH (object, &objects) {
        if (!text_ends_with(object->key, "/"))
            continue;
        const char *folder = object->key + strlen(BACKUP_FOLDER);
        AUTO_FREE char *name = str_copy_n(folder, strlen(folder) - 1), *sentinel = sentinel_key(name);
        if (*backup_name_segment(name).text && !store_listing_find(&objects, sentinel))
            strings_add(names, str_copy(name));
    }
    return NULL;
}

/* The mark holds all that must be equal for one backup to use the parts of another. */
static void encode_mark(const packer_job *job, uint64_t seed, buf *out)
{
    buf_puts(out, MARK_MAGIC);
    wire_put(out, seed, 8);
    wire_put(out, INDEX_FORMAT, 4);
    wire_put(out, job->backup->parent != NULL, 1);
    wire_put(out, job->index->codec, 1);
    wire_put(out, job->index->key_id, 8);
}

static err *read_mark(const interrupted *l, bool *fits, uint64_t *seed)
{
    const packer_job *job = l->request->job;
    AUTO_FREE char *key = backup_key(l->name, RESUME_OBJECT);
    AUTO_BUF buf found = {0}, wanted = {0};
    err *e =
        store_read(archive_store(job->archive), key, 0, KIB, collector_sink(&(collector){&found, KIB}), NULL);
    TRY(err_ignore(ERR_NOT_FOUND, e));
    wire in = {(const uint8_t *)buf_text(&found), found.length};
    wire_take(&in, strlen(MARK_MAGIC));
    *seed = *l->seed_is_fixed ? job->index->seed : wire_get(&in, 8);
    encode_mark(job, *seed, &wanted);
    *fits = !l->request->starts_afresh && found.length == wanted.length &&
            memcmp(buf_text(&found), wanted.data, wanted.length) == 0;
    return NULL;
}

/* The number in the key of a data part or of its index; 0 for any other key. */
static size_t number_in(const char *key)
{
    const char *file = strrchr(key, '/') + 1;
    return part_holds_data(file) ? strtoul(file + strlen(DATA_PART_PREFIX), NULL, 10) : 0;
}

bool resume_looks_at(const char *key)
{
    return number_in(key) > 0 || text_ends_with(key, "/" RESUME_OBJECT);
}

static void flag_entries(entry_run run, bool resumed)
{
    for (size_t i = 0; i < run.count; i++)
        run.first[i].resumed = resumed;
}

static void note_equal(interrupted *l, found_part part, const part_index *index)
{
    flag_entries(part.entries, true);
    outline_draft_add_part(l->request->job->outline, index, part.summary.seal);
    part.summary.name = str_copy(part.summary.name);
    part.summary.first_path = str_copy(index->entries.items[0].path);
    VEC_EACH (entry, &index->entries) {
        part.summary.file_bytes += entry->size;
        part.held_size += index_entry_stored_bytes(entry);
    }
    VEC_PUSH(&l->equal, part);
}

static err *try_part(interrupted *l, const part_matcher *matcher, const store_object *object)
{
    const packer_job *job = l->request->job;
    AUTO_FREE char *name = data_part_name(number_in(object->key));
    AUTO_FREE char *tar = part_key(l->name, name, job->index->codec), *receipt = index_key(l->name, name);
    if (!text_equal(object->key, tar) || !store_listing_find(&l->objects, receipt))
        return NULL;
    l->finished++;
    found_part part = {.summary = {.name = name, .stored_size = object->size}};
    part_index index = {0};
    err *e = part_index_load_unsealed(job->archive, l->name, &part.summary, &index);
    if (e && !err_is(e, ERR_CANCELLED)) {
        log_and_free(LOG_WARNING, err_wrap(e, "not keeping a part"));
        e = NULL;
    } else if (!e && (index.frames.count == 0 || part_index_has_size(&index, object->size))) {
        e = part_match(matcher, &index, &part.entries);
    }
    if (part.entries.count > 0)
        note_equal(l, part, &index);
    part_index_free(&index);
    return e;
}

static err *find_equal_parts(interrupted *l)
{
    const resume_request *r = l->request;
    part_matcher matcher = {
        archive_engine(r->job->archive),
        r->files,
        r->changes,
        r->job->checker,
        r->job->index->seed,
        progress_start("resuming", r->changes ? r->changes->bytes_to_send : r->files->size)};
    err *e = NULL;
    VEC_EACH (object, &l->objects)
        if (!e)
            e = try_part(l, &matcher, object);
    progress_end(matcher.bar);
    return e;
}

/*
 * A part that cannot be copied is packed again, since not every store can copy. Copying can overwrite, and
 * after a long pause another job may own our folder, so the lease is checked before each change.
 */
static err *copy_part(void *context, size_t index, void *parts)
{
    interrupted *l = context;
    found_part *part = (found_part *)parts + index;
    const packer_job *job = l->request->job;
    store *s = archive_store(job->archive);
    AUTO_FREE char *tar = part_key(l->name, part->summary.name, job->index->codec);
    AUTO_FREE char *receipt = index_key(l->name, part->summary.name);
    AUTO_STRINGS strings copies = {0};
    strings_add(&copies, part_key(job->backup->name, part->new_name, job->index->codec));
    strings_add(&copies, index_key(job->backup->name, part->new_name));
    TRY(lease_check(l->request->claim));
    err *e = store_copy(s, tar, copies.items[0]);
    if (!e)
        e = store_copy(s, receipt, copies.items[1]);
    if (!e || err_is(e, ERR_CANCELLED))
        return e;
    log_and_free(atomic_exchange(&l->copy_failed, true) ? LOG_DEBUG : LOG_WARNING,
                 err_wrap(e, "not keeping a part"));
    str_replace(&part->new_name, NULL);
    flag_entries(part->entries, false);
    TRY(lease_check(l->request->claim));
    return store_remove(s, &copies);
}

static void keep_parts(interrupted *l)
{
    packer_job *job = l->request->job;
    size_t count = 0;
    uint64_t size = 0;
    VEC_EACH (part, &l->equal) {
        if (!part->new_name)
            continue;
        str_replace(&part->summary.name, str_copy(part->new_name));
        job->backup->size += part->summary.file_bytes;
        job->backup->held_size += part->held_size;
        job->backup->stored_size += part->summary.stored_size;
        VEC_PUSH(&job->index->parts, part->summary);
        part->summary = (index_part){0};
        size += part->held_size;
        count++;
    }
    if (l->finished > 0)
        log_info("keeping %zu of the %zu finished part(s) of the interrupted backup %s: %s", count,
                 l->finished, l->name, format_size(size).text);
}

/* Lists the folder, and finds its equal parts if its mark fits. */
static err *examine_folder(interrupted *l, bool *fits)
{
    packer_job *job = l->request->job;
    AUTO_FREE char *folder = backup_key(l->name, "");
    uint64_t seed = 0;
    TRY(read_mark(l, fits, &seed));
    TRY(store_list(archive_store(job->archive), &(store_query){.prefix = folder}, &l->objects));
    if (!*fits)
        return NULL;
    job->index->seed = seed;
    *l->seed_is_fixed = true;
    return find_equal_parts(l);
}

static void interrupted_free(interrupted *l)
{
    VEC_EACH (part, &l->equal) {
        free(part->summary.name);
        free(part->summary.first_path);
        free(part->new_name);
    }
    VEC_FREE(&l->equal);
    store_listing_free(&l->objects);
}

static err *remove_all_but(const interrupted *l, strings *staying)
{
    AUTO_STRINGS strings keys = {0};
    strings_sort(staying);
    size_t next = 0;
    VEC_EACH (object, &l->objects) {
        if (next < staying->count && text_equal(object->key, staying->items[next]))
            next++;
        else
            strings_add(&keys, str_copy(object->key));
    }
    return store_remove(archive_store(l->request->job->archive), &keys);
}

/*
 * For an earlier attempt with the same name. No part number is used twice, because a delayed request of the
 * dead job could otherwise put its index beside our part.
 */
static err *resume_in_place(interrupted *l, bool *is_marked)
{
    packer_job *job = l->request->job;
    AUTO_STRINGS strings staying = {0};
    TRY(examine_folder(l, is_marked));
    VEC_EACH (object, &l->objects) {
        job->numbers_used = MAX(job->numbers_used, number_in(object->key));
        if (!resume_looks_at(object->key))
            strings_add(&staying, str_copy(object->key));
    }
    if (*is_marked)
        strings_add(&staying, backup_key(l->name, RESUME_OBJECT));
    VEC_EACH (part, &l->equal) {
        part->new_name = str_copy(part->summary.name);
        strings_add(&staying, part_key(l->name, part->new_name, job->index->codec));
        strings_add(&staying, index_key(l->name, part->new_name));
    }
    TRY(lease_check(l->request->claim));
    TRY(remove_all_but(l, &staying));
    keep_parts(l);
    return NULL;
}

/* What an earlier backup has left is no reason for this one to fail. */
static err *only_warn(const interrupted *l, err *e)
{
    if (err_is(e, ERR_CANCELLED))
        return e;
    log_and_free(LOG_WARNING, err_wrap(e, "leaving the unfinished backup %s", l->name));
    return NULL;
}

static err *move_parts(void *context, const lease *held)
{
    interrupted *l = context;
    packer_job *job = l->request->job;
    AUTO_FREE char *sentinel = sentinel_key(l->name), *folder = backup_key(l->name, "");
    bool is_complete = false, fits = false;
    TRY(store_exists(archive_store(job->archive), sentinel, &is_complete));
    if (!is_complete)
        TRY(examine_folder(l, &fits));
    if (!fits)
        return NULL;
    VEC_EACH (part, &l->equal)
        part->new_name = data_part_name(++job->numbers_used);
    TRY(run_for_each(archive_engine(job->archive)->size.upload_connections, l->equal.items, l->equal.count,
                     copy_part, l));
    keep_parts(l);
    TRY(lease_check(held));
    TRY(only_warn(l, remove_all_but(l, &(strings){0})));
    store_prune_folder(archive_store(job->archive), folder);
    return NULL;
}

static err *resume_from_other(interrupted *l)
{
    bool fits = false;
    uint64_t seed = 0;
    lease *held = NULL;
    TRY(only_warn(l, read_mark(l, &fits, &seed)));
    if (!fits)
        return NULL;
    err *e = lease_acquire(l->request->job->archive, l->name, NULL, &held);
    return e ? err_ignore(ERR_CONFLICT, e) : lease_work_under(held, move_parts, l);
}

static err *store_mark(const packer_job *job)
{
    AUTO_FREE char *key = backup_key(job->backup->name, RESUME_OBJECT);
    AUTO_BUF buf mark = {0};
    encode_mark(job, job->index->seed, &mark);
    upload *u =
        upload_new(archive_engine(job->archive), archive_store(job->archive), job->group, key, mark.length);
    return upload_end(u, sink_write(upload_sink(u), mark.data, mark.length));
}

static bool has_several_parts(const resume_request *r)
{
    uint64_t size = r->changes ? r->changes->bytes_to_send : r->files->size;
    return size > r->job->part_size || r->files->entries.count > PART_ENTRIES;
}

err *resume_backup(const resume_request *request)
{
    packer_job *job = request->job;
    bool seed_is_fixed = job->backup->parent != NULL, is_marked = false;
    interrupted own = {request, &seed_is_fixed, job->backup->name};
    err *e = request->own_folder_is_marked ? resume_in_place(&own, &is_marked) : NULL;
    interrupted_free(&own);
    for (size_t i = request->unfinished->count; !e && i-- > 0;) {
        interrupted other = {request, &seed_is_fixed, request->unfinished->items[i]};
        e = text_equal(other.name, own.name) ? NULL : resume_from_other(&other);
        interrupted_free(&other);
    }
    job->resumable = is_marked || job->index->parts.count > 0 || has_several_parts(request);
    return !e && job->resumable && !is_marked ? store_mark(job) : e;
}

err *resume_is_possible(archive *a, const char *backup, bool *possible)
{
    AUTO_FREE char *folder = backup_key(backup, INDEX_FOLDER), *mark = backup_key(backup, RESUME_OBJECT);
    AUTO_LISTING store_listing objects = {0};
    TRY(store_list(archive_store(a), &(store_query){.prefix = folder}, &objects));
    *possible = false;
    VEC_EACH (object, &objects)
        *possible |= number_in(object->key) > 0 && store_listing_find(&objects, mark);
    return NULL;
}
