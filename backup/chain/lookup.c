#include "backup/chain/lookup.h"

#include <string.h>

#include "backup/chain/frame_cache.h"
#include "backup/format/layout.h"
#include "base/path.h"

#define CACHED_FRAMES 16
#define LOADERS 64
/* Any part of a backup that came as one stream may hold a path, so all their indexes are needed. */
#define MOST_UNSORTED_PARTS 64
#define LARGEST_READ_FILE (16 * MIB)

struct chain_lookup {
    const chain *members;
    const chain_outline *outline; /* may be NULL */
    chain_part ***parts;          /* by member and number; NULL until loaded */
    frame_cache *cache;
};

typedef struct {
    size_t member, number;
} part_place;
typedef VEC(part_place) part_places;

err *chain_lookup_new(const chain *members, chain_lookup **out)
{
    return chain_lookup_with_outline(members, NULL, out);
}

err *chain_lookup_with_outline(const chain *members, const chain_outline *outline, chain_lookup **out)
{
    *out = NULL;
    VEC_EACH (member, members)
        if (!chain_member_has_frames(member) ||
            (!outline && member->backup->unsorted && member->index.parts.count > MOST_UNSORTED_PARTS))
            return NULL;
    frame_cache *cache = NULL;
    TRY(frame_cache_new(archive_engine(members->items[0].backup->home), CACHED_FRAMES, &cache));
    *out = NEW(chain_lookup);
    **out = (chain_lookup){members, outline, mem_zeroed(members->count, sizeof(chain_part **)), cache};
    for (size_t i = 0; i < members->count; i++)
        (*out)->parts[i] = mem_zeroed(members->items[i].index.parts.count + 1, sizeof(chain_part *));
    return NULL;
}

static bool is_folder(const char *path)
{
    return !*path || text_ends_with(path, "/");
}

/* Whether the part may hold the path or, if that is a folder's, anything in it. */
static bool may_hold(const chain_lookup *l, const chain_member *member, size_t number, const char *path)
{
    if (l->outline && member == l->members->items) {
        const outline_file *file = chain_outline_find(l->outline, path);
        return file && file->part == number;
    }
    const index_part *part = &member->index.parts.items[number];
    if (!part_holds_data(part->name) || member->backup->unsorted)
        return part_holds_data(part->name);
    bool has_next = number + 1 < member->index.parts.count && part_holds_data(part[1].name);
    bool starts_in_time =
        strcmp(part->first_path, path) <= 0 || (is_folder(path) && text_starts_with(part->first_path, path));
    return starts_in_time && !(has_next && strcmp(part[1].first_path, path) <= 0);
}

static err *wait_for_part(chain_lookup *l, part_place place)
{
    chain_part **part = &l->parts[place.member][place.number];
    err *e = chain_part_wait(*part);
    if (e) {
        chain_part_release(*part);
        *part = NULL;
    }
    return e;
}

/* Which member holds a file shows only in the indexes, so those of all members are asked for at once. */
static err *load_parts(chain_lookup *l, const char *const *paths)
{
    part_places opened = {0};
    pool *loaders = pool_new(LOADERS, 0);
    task_group group;
    group_begin(&group);
    for (size_t i = 0; i < l->members->count; i++) {
        const chain_member *member = &l->members->items[i];
        for (size_t number = 0; number < member->index.parts.count; number++)
            for (const char *const *path = paths; *path && !l->parts[i][number]; path++)
                if (may_hold(l, member, number, *path)) {
                    l->parts[i][number] = chain_part_open(member, number, i > 0, loaders, &group);
                    VEC_PUSH(&opened, (part_place){i, number});
                }
    }
    err *e = group_end(&group, NULL);
    VEC_EACH (place, &opened)
        e = err_first(e, wait_for_part(l, *place));
    pool_free(loaders);
    VEC_FREE(&opened);
    /* A missing object is damage, and must not pass for a file that the backup lacks. */
    return err_is(e, ERR_NOT_FOUND) ? err_as(ERR_CORRUPT, e) : e;
}

static err *seek(void *lookup, size_t member, const char *path, chain_layer *found)
{
    chain_lookup *l = lookup;
    *found = (chain_layer){0};
    TRY(load_parts(l, (const char *[]){path, NULL}));
    for (size_t number = 0; number < l->members->items[member].index.parts.count; number++) {
        chain_part *part = l->parts[member][number];
        for (size_t i = 0; part && i < part->index.entries.count; i++)
            if (text_equal(part->index.entries.items[i].path, path))
                *found = (chain_layer){part, &part->index.entries.items[i]};
    }
    return NULL;
}

static err *lacks(const char *path)
{
    return err_new(ERR_NOT_FOUND, "the backup has no \"%s\"", path);
}

static err *is_no_small_file(const char *path)
{
    return err_new(ERR_INVALID, "\"%s\" in the backup is not a small file", path);
}

static bool outline_lacks_content(const chain_lookup *l, const char *path)
{
    const outline_file *file = chain_outline_find(l->outline, path);
    return file && !file->content && file->size > 0;
}

static err *read_from_outline(const chain_outline *outline, const char *path, buf *content)
{
    const outline_file *file = chain_outline_find(outline, path);
    if (!file)
        return lacks(path);
    if (file->is_directory)
        return is_no_small_file(path);
    if (file->content)
        buf_append(content, file->content, file->size);
    return NULL;
}

/* Free `file` after a failure too. */
static err *find_file(chain_lookup *l, const char *path, size_t largest, chain_file *file)
{
    chain_layer newest;
    TRY(seek(l, 0, path, &newest));
    if (!newest.entry)
        return lacks(path);
    if (newest.entry->kind == ENTRY_DIRECTORY || newest.entry->size > largest)
        return is_no_small_file(path);
    return chain_file_resolve(file, newest, l->members, seek, l);
}

err *chain_lookup_read(chain_lookup *l, const char *path, size_t largest, buf *content)
{
    if (l->outline && !outline_lacks_content(l, path))
        return read_from_outline(l->outline, path, content);
    chain_file file = {0};
    size_t before = content->length;
    err *e = find_file(l, path, largest, &file);
    if (!e && file.entry && file.entry->size > 0) {
        e = frame_cache_read_file(l->cache, &file, 0, buf_extend(content, file.entry->size),
                                  file.entry->size);
        e = err_is(e, ERR_NOT_FOUND) ? err_as(ERR_CORRUPT, e) : e;
        buf_truncate(content, e ? before : content->length);
    }
    chain_file_free(&file);
    return e;
}

static err *read_file(void *lookup, const char *path, buf *content)
{
    return chain_lookup_read(lookup, path, LARGEST_READ_FILE, content);
}

static void add_outlined_files_in(const chain_outline *outline, const char *folder, strings *names)
{
    for (size_t at = chain_outline_seek(outline, folder);
         at < outline->files.count && text_starts_with(outline->files.items[at].path, folder); at++) {
        const outline_file *file = &outline->files.items[at];
        if (!file->is_directory && !strchr(file->path + strlen(folder), '/'))
            strings_add(names, str_copy(file->path + strlen(folder)));
    }
}

/* `folder` ends with a slash. Without an outline, its parts are loaded. */
static void add_files_in(const chain_lookup *l, const char *folder, strings *names)
{
    if (l->outline) {
        add_outlined_files_in(l->outline, folder, names);
        return;
    }
    for (size_t number = 0; number < l->members->items[0].index.parts.count; number++) {
        const chain_part *part = l->parts[0][number];
        for (size_t i = 0; part && i < part->index.entries.count; i++) {
            const index_entry *entry = &part->index.entries.items[i];
            if (entry->kind != ENTRY_DIRECTORY && text_starts_with(entry->path, folder) &&
                !strchr(entry->path + strlen(folder), '/'))
                strings_add(names, str_copy(entry->path + strlen(folder)));
        }
    }
    strings_sort(names);
}

static err *list_files(void *lookup, const char *directory, strings *names)
{
    AUTO_FREE char *folder = str_format("%s%s", directory, *directory ? "/" : "");
    chain_lookup *l = lookup;
    chain_layer found = {0};
    if (!l->outline) {
        TRY(load_parts(l, (const char *[]){directory, folder, NULL}));
        TRY(seek(l, 0, directory, &found));
    }
    add_files_in(l, folder, names);
    bool exists =
        found.entry || names->count > 0 || (l->outline && chain_outline_find(l->outline, directory));
    return exists ? NULL : lacks(folder);
}

conf_reader chain_lookup_reader(chain_lookup *lookup)
{
    return (conf_reader){read_file, list_files, lookup};
}

static err *fetch_file(void *lookup, size_t number, void *files)
{
    const chain_file *file = (chain_file *)files + number;
    AUTO_FREE void *unused = mem_alloc(file->entry->size + 1);
    return frame_cache_read_file(((chain_lookup *)lookup)->cache, file, 0, unused, file->entry->size);
}

static void expand_folders(const chain_lookup *l, const char *const *paths, strings *files)
{
    for (; *paths; paths++) {
        AUTO_STRINGS strings names = {0};
        if (is_folder(*paths))
            add_files_in(l, *paths, &names);
        else
            strings_add(files, str_copy(*paths));
        VEC_EACH (name, &names)
            strings_add(files, path_join(*paths, *name));
    }
}

/* Leaves in `wanted` the files that must come from the parts, and loads the indexes of those. */
static err *prepare_for(chain_lookup *l, const char *const *paths, strings *wanted)
{
    if (!l->outline) {
        TRY(load_parts(l, paths));
        expand_folders(l, paths, wanted);
        return NULL;
    }
    AUTO_STRINGS strings all = {0};
    expand_folders(l, paths, &all);
    VEC_EACH (path, &all)
        if (outline_lacks_content(l, *path))
            strings_add(wanted, str_copy(*path));
    /* The list must end with NULL. */
    VEC_PUSH(wanted, NULL);
    wanted->count--;
    return load_parts(l, (const char *const *)wanted->items);
}

/* A file that cannot be found is skipped here; the later read of it reports the error. */
err *chain_lookup_expect(chain_lookup *lookup, const char *const *paths)
{
    AUTO_STRINGS strings wanted = {0};
    VEC(chain_file) files = {0};
    TRY(prepare_for(lookup, paths, &wanted));
    for (size_t i = 0; i < wanted.count && files.count < LOADERS; i++) {
        chain_file file = {0};
        if (!err_succeeded(find_file(lookup, wanted.items[i], MIB, &file)) || !file.entry)
            chain_file_free(&file);
        else
            VEC_PUSH(&files, file);
    }
    err *e = run_for_each(CACHED_FRAMES, files.items, files.count, fetch_file, lookup);
    VEC_EACH (file, &files)
        chain_file_free(file);
    VEC_FREE(&files);
    return e;
}

uint64_t chain_lookup_free(chain_lookup *lookup)
{
    if (!lookup)
        return 0;
    for (size_t i = 0; i < lookup->members->count; i++) {
        for (size_t number = 0; number < lookup->members->items[i].index.parts.count; number++)
            if (lookup->parts[i][number])
                chain_part_release(lookup->parts[i][number]);
        free(lookup->parts[i]);
    }
    uint64_t downloaded = frame_cache_free(lookup->cache);
    free(lookup->parts);
    free(lookup);
    return downloaded;
}
