/* Listing a data directory. */
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "backup/source/fill_traces.h"
#include "backup/source/local.h"
#include "backup/source/rules.h"
#include "base/file.h"
#include "base/log.h"
#include "base/machine.h"
#include "base/task.h"
#include "base/text.h"
#include "postgres/data_files.h"
#include "postgres/ownership.h"
#include "postgres/tablespace_fence.h"

/* A large directory is examined in batches of names, and each batch is split among several threads. */
#define NAMES_AT_ONCE 4096
#define NAMES_PER_TASK 256

/* The directories from the root down to the one being listed, to notice links that lead back up. */
typedef struct ancestor {
    const struct ancestor *parent;
    struct stat status;
} ancestor;

typedef struct {
    source *source;
    const char *tablespace_folder;
    struct stat withheld; /* all zeros if there is none */
    VEC(struct stat) tablespace_roots;
} scan;

static bool same_file(const struct stat *a, const struct stat *b)
{
    return a->st_dev == b->st_dev && a->st_ino == b->st_ino;
}

static bool add_entry(source *s, const char *path, const struct stat *status)
{
    return source_add_found(s, (source_entry){.path = (char *)path,
                                              .size = (uint64_t)status->st_size,
                                              .modified = status->st_mtime,
                                              .mode = status->st_mode & 0777,
                                              .is_directory = S_ISDIR(status->st_mode)});
}

typedef struct {
    char *path; /* NULL if it is left out */
    struct stat status;
    int failure; /* the errno of lstat */
} examined_path;

typedef struct {
    const char *path;
    const strings *names;
    int fd;
    size_t first, count; /* of the names */
} name_range;

static err *scan_path(scan *s, const char *path, const ancestor *above);
static err *take_examined(scan *s, const examined_path *seen, const ancestor *above);

static err *examine_names(void *context, size_t task, void *examined)
{
    const name_range *range = context;
    for (size_t i = task * NAMES_PER_TASK; i < MIN(range->count, (task + 1) * NAMES_PER_TASK); i++) {
        const char *name = range->names->items[range->first + i];
        examined_path *seen = (examined_path *)examined + i;
        seen->path = path_join(range->path, name);
        if (source_leaves_out(seen->path, range->names))
            str_replace(&seen->path, NULL);
        else if (fstatat(range->fd, name, &seen->status, AT_SYMLINK_NOFOLLOW) != 0)
            seen->failure = errno;
    }
    return NULL;
}

static err *examine_range(const char *full, name_range *range, examined_path *out)
{
    AUTO_CLOSE int fd = -1;
    TRY(file_open(full, O_PATH | O_DIRECTORY, &fd));
    range->fd = fd;
    size_t tasks = divide_up(range->count, NAMES_PER_TASK);
    return tasks > 1 ? run_for_each(machine_cores(), out, tasks, examine_names, range)
                     : examine_names(range, 0, out);
}

static err *scan_range(scan *s, const char *full, name_range range, const ancestor *here)
{
    AUTO_FREE examined_path *seen = mem_zeroed(range.count, sizeof(examined_path));
    err *e = err_ignore(ERR_NOT_FOUND, examine_range(full, &range, seen));
    for (size_t i = 0; i < range.count; i++) {
        if (!e && seen[i].path)
            e = take_examined(s, &seen[i], here);
        free(seen[i].path);
    }
    return e;
}

static err *scan_directory(scan *s, const char *path, const ancestor *here)
{
    AUTO_FREE char *full = path_join(s->source->root, path);
    AUTO_STRINGS strings names = {0};
    TRY(cancel_check());
    TRY(err_ignore(ERR_NOT_FOUND, dir_list(full, &names)));
    for (size_t first = 0; first < names.count; first += NAMES_AT_ONCE)
        TRY(scan_range(s, full,
                       (name_range){path, &names, -1, first, MIN(names.count - first, NAMES_AT_ONCE)}, here));
    return NULL;
}

/* A tablespace may be shared with other versions, so only our folder in it belongs to the cluster. */
static err *scan_tablespace(scan *s, const char *path, const char *full)
{
    char location[PATH_MAX] = "";
    uint64_t oid = 0;
    struct stat status;
    TRY(err_wrap(parse_number(path_base(path), &oid), "\"%s\"", full));
    AUTO_FREE char *folder = path_join(path, s->tablespace_folder);
    AUTO_FREE char *full_folder = path_join(full, s->tablespace_folder);
    if (readlink(full, location, sizeof location - 1) < 0)
        return err_ignore(ERR_NOT_FOUND, err_errno("read the link \"%s\"", full));
    if (fence_kept_dropped_link(s->source->root, full))
        return NULL;
    /* DROP TABLESPACE removes the folder just before the link. */
    for (int attempt = 0; stat(full_folder, &status) != 0; attempt++) {
        if (errno != ENOENT || attempt == 100)
            return err_hint(err_errno("tablespace folder \"%s/%s\"", location, s->tablespace_folder),
                            "is its volume mounted here?");
        TRY(cancel_sleep(0.02));
        if (lstat(full, &status) != 0)
            return err_ignore(ERR_NOT_FOUND, err_errno("examine \"%s\"", full));
    }
    AUTO_FREE char *resolved = realpath(full, NULL);
    VEC_PUSH(&s->source->tablespaces,
             (index_item){(uint32_t)oid, str_copy(*location == '/' || !resolved ? location : resolved)});
    TRY(scan_path(s, folder, NULL));
    VEC_PUSH(&s->tablespace_roots, status);
    return NULL;
}

static err *take_examined(scan *s, const examined_path *seen, const ancestor *above)
{
    const char *path = seen->path;
    AUTO_FREE char *full = path_join(s->source->root, path);
    AUTO_FREE char *parent = path_parent(path);
    ancestor here = {above, seen->status};
    errno = strlen(full) < PATH_MAX ? seen->failure : ENAMETOOLONG;
    if (errno)
        return err_ignore(ERR_NOT_FOUND, err_errno("examine \"%s\"", full));
    if (S_ISLNK(here.status.st_mode) && text_equal(parent, "pg_tblspc"))
        return scan_tablespace(s, path, full);
    if (S_ISLNK(here.status.st_mode) && stat(full, &here.status) != 0) {
        if (errno != ENOENT || data_path_is_essential(path))
            return err_hint(err_as(ERR_SYSTEM, err_errno("follow the link \"%s\"", full)),
                            "is its volume mounted here?");
        log_warning("leaving out \"%s\", a link to nothing", full);
        return NULL;
    }
    if (same_file(&here.status, &s->withheld))
        return NULL;
    if (!S_ISDIR(here.status.st_mode)) {
        if (S_ISREG(here.status.st_mode))
            add_entry(s->source, path, &here.status);
        else if (!S_ISSOCK(here.status.st_mode))
            log_warning("leaving out \"%s\", which is not a regular file", full);
        return NULL;
    }

    for (; above; above = above->parent)
        if (same_file(&above->status, &here.status))
            return err_new(ERR_INVALID, "\"%s\" is a link to a directory that contains it", full);
    /* A tablespace located inside the data directory has been taken already. */
    VEC_EACH (root, &s->tablespace_roots)
        if (same_file(root, &here.status))
            return NULL;
    return add_entry(s->source, path, &here.status) ? scan_directory(s, path, &here) : NULL;
}

static err *scan_path(scan *s, const char *path, const ancestor *above)
{
    AUTO_FREE char *full = path_join(s->source->root, path);
    examined_path seen = {(char *)path};
    seen.failure = lstat(full, &seen.status) != 0 ? errno : 0;
    return take_examined(s, &seen, above);
}

err *local_scan(source *s, const char *tablespace_folder)
{
    scan state = {.source = s, .tablespace_folder = tablespace_folder};
    TRY(fill_refuse_local(s->root));
    if (s->withheld && stat(s->withheld, &state.withheld) != 0)
        state.withheld = (struct stat){0};
    ownership_note_running(s->root);
    /* Tablespaces go first. The walk from the root then passes over their directory as one already taken. */
    AUTO_FREE char *links = path_join(s->root, "pg_tblspc");
    struct stat status = {0};
    err *e =
        stat(links, &status) != 0 ? err_errno("examine \"%s\"", links) : scan_path(&state, "pg_tblspc", NULL);
    VEC_PUSH(&state.tablespace_roots, status);
    if (!e)
        e = scan_path(&state, "", NULL);
    VEC_FREE(&state.tablespace_roots);
    source_sort(s);
    return e;
}
