#include "backup/tar_stream/adopt.h"

#include <string.h>

#include "archive/lease.h"
#include "backup/format/layout.h"
#include "base/hash.h"

typedef struct {
    index_entry entry;
    uint64_t seed;
    uint64_t hashes[];
} hashed_file;

typedef struct {
    archive *archive;
    backup_info *backup;
    backup_index *index;
    tar_backup *tars;
    const chain *members;
    task_group group;

    pthread_mutex_t lock; /* guards the files */
    VEC(hashed_file *) files;
} adoption;

static hashed_file *add_entry(adoption *a, index_entry entry)
{
    hashed_file *file = mem_zeroed(1, sizeof *file + index_entry_pages(&entry) * sizeof(uint64_t));
    file->entry = entry;
    file->seed = a->index->seed;
    pthread_mutex_lock(&a->lock);
    VEC_PUSH(&a->files, file);
    pthread_mutex_unlock(&a->lock);
    return file;
}

static err *note_directory(void *a, const char *path, uint32_t mode)
{
    add_entry(a, (index_entry){str_copy(path), ENTRY_DIRECTORY, mode});
    return NULL;
}

static err *note_file(void *a, const streamed_file *file, void **handle)
{
    *handle = add_entry(a, (index_entry){str_copy(file->path), ENTRY_WHOLE, file->mode, file->size});
    return NULL;
}

static err *hash_pages(void *handle, uint64_t offset, const uint8_t *bytes, size_t length)
{
    hashed_file *file = handle;
    for (size_t at = 0; at < length; at += HASHED_PAGE)
        file->hashes[(offset + at) / HASHED_PAGE] =
            hash64(bytes + at, MIN(length - at, HASHED_PAGE), file->seed);
    return NULL;
}

/* Empty for data. */
static const char *own_part(const char *path)
{
    return text_equal(path, CONTROL_PATH) ? CONTROL_PART : path_is_label(path) ? LABEL_PART : "";
}

static int compare_files(const void *a, const void *b)
{
    const char *left = (*(hashed_file *const *)a)->entry.path,
               *right = (*(hashed_file *const *)b)->entry.path;
    int order = strcmp(own_part(left), own_part(right));
    return order ? order : strcmp(left, right);
}

/* Takes the files from `*next` on that belong together. */
static err *store_part(adoption *a, size_t *next)
{
    const char *first = a->files.items[*next]->entry.path, *name = own_part(first);
    part_index part = {0};
    VEC_PUSH(
        &a->index->parts,
        (index_part){*name ? str_copy(name) : data_part_name(a->index->parts.count + 1), str_copy(first)});
    index_part *summary = VEC_LAST(&a->index->parts);
    for (; *next < a->files.count && part.entries.count < PART_ENTRIES && summary->file_bytes < PART_BYTES;
         ++*next) {
        const hashed_file *file = a->files.items[*next];
        if (!text_equal(own_part(file->entry.path), name))
            break;
        index_entry entry = file->entry;
        entry.path = str_copy(entry.path);
        entry.offset = summary->file_bytes;
        summary->file_bytes += entry.size;
        VEC_PUSH(&part.entries, entry);
        for (size_t page = 0; page < index_entry_pages(&entry); page++)
            VEC_PUSH(&part.hashes, file->hashes[page]);
    }
    AUTO_BUF buf encoded = {0};
    AUTO_FREE char *key = index_key(a->backup->name, summary->name);
    part_index_encode(&part, &encoded);
    part_index_free(&part);
    return index_object_put(a->archive, &a->group, key, &encoded, &summary->seal);
}

static err *store_index(adoption *a)
{
    progress *bar = progress_start("indexing", a->tars->stored_size);
    err *e = tar_backup_read(a->tars, &(file_visitor){note_directory, note_file, hash_pages, NULL, a}, bar);
    progress_end(bar);
    TRY(e);
    VEC_SORT(&a->files, compare_files);
    for (size_t next = 0; next < a->files.count;)
        TRY(store_part(a, &next));
    AUTO_BUF buf root = {0};
    AUTO_FREE char *key = index_key(a->backup->name, NULL);
    a->index->key_id = a->tars->key_id;
    backup_index_encode(a->index, &root);
    TRY(index_object_put(a->archive, &a->group, key, &root, &a->backup->index));
    return group_wait(&a->group);
}

static err *adopt_under_lease(void *context, const lease *own)
{
    adoption *a = context;
    AUTO_BACKUP_INFO backup_info now = {0};
    TRY(catalog_get(a->archive, a->backup->name, &now));
    /* Another job was first. */
    if (now.has_index)
        return NULL;
    AUTO_FREE char *folder = backup_key(a->backup->name, INDEX_FOLDER);
    TRY(store_remove_under(archive_store(a->archive), folder));
    group_begin(&a->group);
    TRY(group_end(&a->group, store_index(a)));
    TRY(lease_check(own));
    TRY(chain_check_sentinels(a->members));

    AUTO_BUF buf seal = {0};
    AUTO_FREE char *key = backup_key(a->backup->name, ADOPTION_OBJECT);
    a->backup->has_index = true;
    a->backup->stored_size = a->tars->stored_size;
    a->backup->unsorted = !a->tars->contents.has_leading_slashes || a->tars->inner_entries;
    adoption_encode(a->backup, &seal);
    return store_create_bytes(archive_store(a->archive), key, seal.data, seal.length);
}

err *backup_adopt(chain *members, tar_chain *opened, backup_info *result)
{
    adoption a = {result->home,          result,  &members->items[0].index,
                  opened->members.items, members, .lock = PTHREAD_MUTEX_INITIALIZER};
    lease *held = NULL;
    TRY(lease_acquire(a.archive, result->name, result->name, &held));
    err *e = lease_work_under(held, adopt_under_lease, &a);
    VEC_EACH (file, &a.files) {
        free((*file)->entry.path);
        free(*file);
    }
    VEC_FREE(&a.files);
    return e;
}
