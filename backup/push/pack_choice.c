#include "backup/push/pack_choice.h"

#include <string.h>

#include "base/path.h"
#include "base/sorted_paths.h"
#include "base/text.h"
#include "postgres/data_files.h"

/*
 * A restore writes and syncs every packed file before the server starts. It must do that for the other files
 * anyway, but a relation's file could wait, so few of those are packed.
 */
#define MOST_RELATION_FILES 512
#define TEMPLATE1_OID 1
#define TEMPLATE0_OID 4 /* since PostgreSQL 15 */
#define FULL_SEGMENT (256 * KIB)

static bool is_of_relation(startup_need need)
{
    return need != NEEDED_TO_START && need != NEEDED_IF_NEWEST && need != NEEDED_TO_BE_THERE;
}

static bool is_template(const pack_choice *choice, uint32_t database)
{
    if (database == TEMPLATE1_OID || database == TEMPLATE0_OID)
        return true;
    /* The databases are in the order of their OIDs, and initdb makes three. */
    for (size_t i = 0; i < MIN(choice->databases->count, 3); i++)
        if (choice->databases->items[i].oid == database)
            return text_equal(choice->databases->items[i].text, "template0");
    return false;
}

/* The first file whose path is not before this one. */
chosen_file *pack_choice_find(const pack_choice *choice, const char *path)
{
    size_t at = VEC_SEEK_PATH(&choice->files, path);
    chosen_file *file = at < choice->files.count ? &choice->files.items[at] : NULL;
    return file && !file->is_dropped && text_equal(file->path, path) ? file : NULL;
}

/* Segments' numbers wrap around, so one that is still growing is newer than any that is full. */
static bool is_newer_segment(const char *path, uint64_t size, const chosen_file *other)
{
    bool grows = size < FULL_SEGMENT, other_grows = other->size < FULL_SEGMENT;
    size_t length = strlen(path), other_length = strlen(other->path);
    if (grows != other_grows)
        return grows;
    return length != other_length ? length > other_length : strcmp(path, other->path) > 0;
}

/* Drops the folder's chosen segment if this one is newer, and says whether it is. */
static bool supersede_segment(pack_choice *choice, const char *path, uint64_t size)
{
    AUTO_FREE char *folder = str_copy_n(path, (size_t)(path_base(path) - path));
    for (size_t at = VEC_SEEK_PATH(&choice->files, folder);
         at < choice->files.count && text_starts_with(choice->files.items[at].path, folder); at++) {
        chosen_file *other = &choice->files.items[at];
        if (other->need == NEEDED_IF_NEWEST && !other->is_dropped)
            return other->is_dropped = is_newer_segment(path, size, other);
    }
    return true;
}

void pack_choice_offer(pack_choice *choice, const char *path, uint64_t size)
{
    startup_need need = size == 0 || size > PACK_LARGEST_FILE ? NOT_NEEDED_AT_FIRST : startup_need_of(path);
    if (need == NOT_NEEDED_AT_FIRST || pack_choice_find(choice, path))
        return;
    uint32_t database = data_file_database(path);
    if ((is_of_relation(need) && is_template(choice, database)) ||
        (need == NEEDED_IF_NEWEST && !supersede_segment(choice, path, size)))
        return;
    /* A large file of this kind is a stray one, which must not crowd out the catalogs. */
    if (need == NEEDED_TO_START && size > FULL_SEGMENT)
        need = NEEDED_TO_BE_THERE;
    size_t at = VEC_SEEK_PATH(&choice->files, path);
    VEC_PUSH(&choice->files, (chosen_file){0});
    chosen_file *file = &choice->files.items[at];
    memmove(file + 1, file, (choice->files.count - 1 - at) * sizeof *file);
    *file = (chosen_file){str_copy(path), size, need, database};
    choice->bytes_offered += size;
    if (choice->bytes_offered > choice->most_bytes / 2 || ++choice->files_offered > PACK_MOST_FILES / 2)
        pack_choice_settle(choice);
}

/*
 * Small files go first, since they save the most round trips for their bytes. Of the maps, though, those of
 * the larger tables are the likelier to be replayed into.
 */
static int compare_urgency(const void *a, const void *b)
{
    const chosen_file *left = *(chosen_file *const *)a, *right = *(chosen_file *const *)b;
    if (left->need != right->need)
        return COMPARE(left->need, right->need);
    if (left->need != NEEDED_TO_REPLAY && left->database != right->database)
        return COMPARE(left->database, right->database);
    if (left->size != right->size)
        return COMPARE(left->size, right->size) * (left->need == NEEDED_TO_REPLAY ? -1 : 1);
    return COMPARE(left, right);
}

static void drop_what_does_not_fit(pack_choice *choice)
{
    VEC(chosen_file *) ranked = {0};
    VEC_EACH (file, &choice->files)
        if (!file->is_dropped)
            VEC_PUSH(&ranked, file);
    VEC_SORT(&ranked, compare_urgency);
    uint64_t bytes = 0;
    size_t files = 0, relation_files = 0;
    VEC_EACH (each, &ranked) {
        chosen_file *file = *each;
        file->is_dropped = bytes + file->size > choice->most_bytes || files == PACK_MOST_FILES ||
                           (is_of_relation(file->need) && relation_files == MOST_RELATION_FILES);
        if (file->is_dropped)
            continue;
        bytes += file->size;
        files++;
        relation_files += is_of_relation(file->need);
    }
    VEC_FREE(&ranked);
}

static void file_free(chosen_file *file)
{
    free(file->path);
    free(file->content);
    free(file->hashes);
}

void pack_choice_settle(pack_choice *choice)
{
    size_t kept = 0;
    drop_what_does_not_fit(choice);
    VEC_EACH (file, &choice->files) {
        if (file->is_dropped)
            file_free(file);
        else
            choice->files.items[kept++] = *file;
    }
    choice->files.count = kept;
    choice->bytes_offered = choice->files_offered = 0;
}

void pack_choice_free(pack_choice *choice)
{
    VEC_EACH (file, &choice->files)
        file_free(file);
    VEC_FREE(&choice->files);
}
