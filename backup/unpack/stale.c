#include "backup/unpack/stale.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

#include "backup/format/layout.h"
#include "backup/source/fill_traces.h"
#include "backup/source/rules.h"
#include "backup/unpack/disposable_mark.h"
#include "base/file.h"
#include "base/log.h"
#include "postgres/segment.h"
#include "wal/hooks/fetch.h"

typedef enum { FOUND_DIRECTORY, FOUND_FILE, FOUND_OTHER, FOUND_CLAIMED } found_kind;

typedef struct {
    char *path;
    found_kind kind;
} found_file;

struct stale_files {
    const destination *destination;
    VEC(found_file) found; /* by path */
    char *sound_directory; /* the last that was found to have no strange link in its path */
};

static bool is_unarchived(const char *wal_directory, const char *file)
{
    wal_name name;
    AUTO_FREE char *done = str_format("%s/archive_status/%s.done", wal_directory, file);
    if (!wal_name_parse(file, &name) || name.kind != WAL_SEGMENT || file_exists(done))
        return false;
    /* Recycled files wait under future names, with old content. */
    AUTO_FREE char *path = path_join(wal_directory, file);
    AUTO_CLOSE int fd = open(path, O_RDONLY | O_CLOEXEC);
    segment_header header;
    err *e = fd < 0 ? NULL : segment_file_check(fd, path, &name, &header);
    bool stale = err_is(e, ERR_CORRUPT);
    err_free(e);
    return !stale;
}

static err *move_aside(const char *from, const char *to)
{
    AUTO_FREE char *folder = path_parent(to);
    TRY(dir_create_all(folder));
    if (rename(from, to) != 0)
        return err_errno("move \"%s\" aside", from);
    return dir_sync(folder);
}

/* A copy does not archive, so its unarchived WAL is not worth keeping. */
static bool is_plain_copy(const char *data_directory)
{
    AUTO_FREE char *first = NULL;
    AUTO_FREE char *present = NULL;
    return err_succeeded(disposable_read(data_directory, &first)) &&
           err_succeeded(configured_archiver(data_directory, &present)) && !*present && (!first || !*first);
}

err *stale_prepare_wal(const destination *d)
{
    AUTO_FREE char *wal_directory = path_join(d->root, "pg_wal");
    AUTO_FREE char *folder = str_format("%s/" UNARCHIVED_FOLDER "/%s", wal_directory,
                                        format_instant_as(clock_now(), "%Y%m%dT%H%M%SZ").text);
    AUTO_STRINGS strings files = {0};
    struct stat status;
    if (lstat(wal_directory, &status) != 0)
        return NULL;
    /* A link that we were not told to use is dropped, and what it points to is left as it is. */
    if (S_ISLNK(status.st_mode) && !(d->wal_directory && path_is_within(wal_directory, d->wal_directory))) {
        AUTO_FREE char *old_place = realpath(wal_directory, NULL);
        if (old_place)
            log_warning("pg_wal no longer links to \"%s\", which keeps the old server's WAL, archived or not",
                        old_place);
        return path_remove_all(wal_directory);
    }
    AUTO_FREE char *prefetched = path_join(wal_directory, PREFETCHED_FOLDER);
    TRY(path_remove_all(prefetched));
    if (is_plain_copy(d->root))
        return NULL;

    size_t moved = 0;
    TRY(dir_list(wal_directory, &files));
    VEC_EACH (file, &files) {
        if (!is_unarchived(wal_directory, *file))
            continue;
        AUTO_FREE char *from = path_join(wal_directory, *file);
        AUTO_FREE char *to = path_join(folder, *file);
        TRY(move_aside(from, to));
        moved++;
    }
    if (moved > 0)
        log_warning(
            "the old server had not archived %zu WAL segment%s; any commits in them are not restored, "
            "and they are kept in \"%s\"",
            moved, moved == 1 ? "" : "s", folder);
    return NULL;
}

static bool is_left_alone(const char *path)
{
    return source_file_is_of_volume(path) || text_equal(path, "pg_wal/" UNARCHIVED_FOLDER) ||
           text_equal(path, RESTORING_FILE) || text_equal(path, CORRECTIONS_FILE) ||
           text_equal(path, DISPOSABLE_FILE);
}

/* The new server would append to a log that a snapshot of hard links shares with its original. */
static err *unshare_logs(const char *directory)
{
    AUTO_STRINGS strings names = {0};
    err_free(dir_list(directory, &names));
    VEC_EACH (name, &names) {
        AUTO_FREE char *path = path_join(directory, *name);
        struct stat status;
        if (lstat(path, &status) == 0 && S_ISREG(status.st_mode) && status.st_nlink > 1)
            TRY(path_remove_all(path));
    }
    return NULL;
}

static bool leads_to_mount(const destination *d, const char *path)
{
    VEC_EACH (mount, &d->mounts)
        if (text_starts_with(*mount, path) && (!(*mount)[strlen(path)] || (*mount)[strlen(path)] == '/'))
            return true;
    return false;
}

/* Nothing shows that the folder is this directory's alone, so it is neither reused nor removed. */
static void mention_dropped_tablespace(const destination *d, const char *link)
{
    AUTO_FREE char *location = realpath(link, NULL);
    if (location && !path_is_within(location, d->root))
        log_warning("the backup has no tablespace at \"%s\", so its files are left alone; if the WAL creates "
                    "it, it goes into the data directory unless they are removed first or -T names a place",
                    location);
}

static err *find_below(stale_files *stale, const char *directory);

static err *find(stale_files *stale, const char *path)
{
    const destination *d = stale->destination;
    VEC_EACH (place, &d->tablespaces) {
        if (!text_equal(path, place->link))
            continue;
        AUTO_FREE char *folder = path_join(path, path_base(place->folder));
        return find_below(stale, folder);
    }
    if (d->wal_directory && text_equal(path, "pg_wal"))
        return find_below(stale, path);

    AUTO_FREE char *full = path_join(d->root, path);
    struct stat status;
    /* These go at once, since a guard cannot be listed, and an instant restore makes the same names anew. */
    if (path_is_fill_trace(path))
        return path_remove_all(full);
    if (lstat(full, &status) != 0)
        return err_errno("examine \"%s\"", full);
    if (S_ISLNK(status.st_mode) && text_starts_with(path, "pg_tblspc/"))
        mention_dropped_tablespace(d, full);
    /* The old server's log says why it failed. */
    if (S_ISDIR(status.st_mode) && (text_equal(path, "log") || text_equal(path, "pg_log")))
        return unshare_logs(full);
    if (S_ISDIR(status.st_mode) && leads_to_mount(d, path))
        return find_below(stale, path);
    /* Writing to a file with other hard links would change a snapshot, or the cluster before pg_upgrade. */
    bool writable = S_ISREG(status.st_mode) && status.st_nlink == 1 && (status.st_mode & S_IWUSR);
    found_kind kind = S_ISDIR(status.st_mode) ? FOUND_DIRECTORY : writable ? FOUND_FILE : FOUND_OTHER;
    VEC_EACH (place, &d->tablespaces) {
        /* A tablespace may be located inside the data directory. */
        if (kind == FOUND_DIRECTORY && path_is_within(place->folder, full))
            return path_is_within(full, place->folder) ? NULL : find_below(stale, path);
    }
    VEC_PUSH(&stale->found, (found_file){str_copy(path), kind});
    return kind == FOUND_DIRECTORY ? find_below(stale, path) : NULL;
}

static err *find_below(stale_files *stale, const char *directory)
{
    AUTO_FREE char *full = path_join(stale->destination->root, directory);
    AUTO_STRINGS strings names = {0};
    TRY(cancel_check());
    TRY(dir_list(full, &names));
    VEC_EACH (name, &names) {
        AUTO_FREE char *path = path_join(directory, *name);
        if (!is_left_alone(path))
            TRY(find(stale, path));
    }
    return NULL;
}

static int compare_paths(const void *a, const void *b)
{
    return strcmp(((const found_file *)a)->path, ((const found_file *)b)->path);
}

err *stale_files_find(const destination *d, stale_files **out)
{
    *out = NEW(stale_files);
    (*out)->destination = d;
    TRY(find_below(*out, ""));
    VEC_SORT(&(*out)->found, compare_paths);
    return NULL;
}

static bool is_our_link(const destination *d, const char *path)
{
    VEC_EACH (place, &d->tablespaces) {
        AUTO_FREE char *folder = path_join(place->link, path_base(place->folder));
        if (text_equal(path, place->link) || text_equal(path, folder))
            return true;
    }
    return d->wal_directory && text_equal(path, "pg_wal");
}

/* A sound backup lists each directory before its files, which has replaced any old link of that name. */
static err *check_no_old_link(stale_files *stale, const char *directory)
{
    if (text_equal(directory, stale->sound_directory))
        return NULL;
    for (AUTO_FREE char *step = str_copy(directory); *step && !text_equal(step, ".");) {
        AUTO_FREE char *full = path_join(stale->destination->root, step);
        if (path_is_link(full) && !is_our_link(stale->destination, step))
            return err_new(ERR_CORRUPT, "the backup would write through the link \"%s\"", full);
        str_replace(&step, path_parent(step));
    }
    str_replace(&stale->sound_directory, str_copy(directory));
    return NULL;
}

err *stale_files_reuse(stale_files *stale, const index_entry *entry, const char *full_path)
{
    AUTO_FREE char *parent = path_parent(entry->path);
    TRY(check_no_old_link(stale, parent));
    found_file *found = stale->found.count == 0
                            ? NULL
                            : bsearch(&(found_file){.path = entry->path}, stale->found.items,
                                      stale->found.count, sizeof *found, compare_paths);
    if (!found)
        return entry->kind == ENTRY_DIRECTORY ? check_no_old_link(stale, entry->path) : NULL;
    bool usable = found->kind == (entry->kind == ENTRY_DIRECTORY ? FOUND_DIRECTORY : FOUND_FILE);
    found->kind = FOUND_CLAIMED;
    return usable ? NULL : path_remove_all(full_path);
}

err *stale_files_remove(stale_files *stale)
{
    VEC_EACH (found, &stale->found) {
        AUTO_FREE char *full = path_join(stale->destination->root, found->path);
        struct stat status;
        if (found->kind != FOUND_CLAIMED && lstat(full, &status) == 0)
            TRY(path_remove_all(full));
    }
    return NULL;
}

void stale_files_free(stale_files *stale)
{
    if (!stale)
        return;
    VEC_EACH (found, &stale->found)
        free(found->path);
    VEC_FREE(&stale->found);
    free(stale->sound_directory);
    free(stale);
}
