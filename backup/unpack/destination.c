/*
 * Makes the changes to a restore's directories that destination_plan.c has allowed.
 *
 * A crash must never leave half-restored files that a server could start on. So the directory is marked and
 * its old pg_control removed before any data is written, and the new pg_control is put in place last. Nothing
 * is written or removed through a link that this restore did not make or prove to be its own.
 */
#include "backup/unpack/destination.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "backup/format/layout.h"
#include "backup/source/fill_traces.h"
#include "backup/source/rules.h"
#include "backup/unpack/stale.h"
#include "base/file.h"
#include "base/log.h"
#include "base/staged.h"
#include "fillmap/names.h"
#include "postgres/control.h"
#include "postgres/ownership.h"
#include "postgres/postmaster.h"
#include "postgres/tablespace_fence.h"

#define SYNC_THREADS 16

static err *lock_root(destination *d)
{
    AUTO_FREE char *control_path = path_join(d->root, CONTROL_PATH);
    TRY(dir_create_all(d->root));
    TRY(file_open(d->root, O_RDONLY | O_DIRECTORY, &d->lock_fd));
    if (flock(d->lock_fd, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK)
        return err_new(ERR_CONFLICT, "another restore is writing to \"%s\"", d->root);
    if (!d->reused && file_exists(control_path))
        return err_new(ERR_CONFLICT, "\"%s\" has just come into use", d->root);
    if (!d->abandon_fill)
        TRY(fill_refuse_local(d->root));
    return server_require_stopped(d->root);
}

static err *remove_inside(const destination *d, const char *name)
{
    AUTO_FREE char *path = path_join(d->root, name);
    AUTO_FREE char *directory = path_parent(path);
    if (unlink(path) != 0)
        return err_ignore(ERR_NOT_FOUND, err_errno("remove \"%s\"", path));
    return dir_sync(directory);
}

/* We are about to change what lies below this name, and what a link leads to may be anybody's. */
static err *drop_link(const destination *d, const char *name)
{
    AUTO_FREE char *path = path_join(d->root, name);
    if (!path_is_link(path))
        return NULL;
    AUTO_FREE char *old_place = realpath(path, NULL);
    if (old_place && !path_is_within(old_place, d->root))
        log_warning("%s no longer links to \"%s\", whose files are left alone", name, old_place);
    return remove_inside(d, name);
}

static err *disable_old_server(const destination *d)
{
    TRY(drop_link(d, "global"));
    /* Writing the marker took long enough for a service to have started the server, so look again. */
    TRY(server_require_stopped(d->root));
    TRY(remove_inside(d, CONTROL_PATH));
    /* A rerun from another container or host could not tell that the process in this file is dead. */
    TRY(remove_inside(d, "postmaster.pid"));
    /* The guards may go only now that nothing can start, and the filler must end before any file changes. */
    TRY(d->abandon_fill ? d->abandon_fill(d->root) : NULL);
    TRY(drop_link(d, "pg_tblspc"));
    TRY(fence_lift(d->root));
    return stale_prepare_wal(d);
}

/* Of two restores that have both found the location free, only one can make the folder. */
static err *take_folder(const destination *d, const tablespace_place *place)
{
    if (place->in_place) {
        TRY(drop_link(d, place->link));
        return dir_create_all(place->folder);
    }
    if (place->is_reused)
        return NULL;
    TRY(dir_create_all(place->location));
    if (mkdir(place->folder, 0700) != 0)
        return err_errno("create the tablespace folder \"%s\"", place->folder);
    err *e = ownership_claim(d->root, place->folder);
    if (e)
        rmdir(place->folder);
    return e ? e : dir_sync(place->location);
}

static err *take_places(const destination *d)
{
    VEC_EACH (mount, &d->mounts) {
        AUTO_FREE char *path = path_join(d->root, *mount);
        TRY(ownership_claim(d->root, path));
    }
    VEC_EACH (place, &d->tablespaces)
        TRY(take_folder(d, place));
    if (!d->wal_directory)
        return NULL;
    TRY(dir_create_all(d->wal_directory));
    return ownership_claim(d->root, d->wal_directory);
}

static err *make_link(const destination *d, const char *link, const char *location)
{
    AUTO_FREE char *path = path_join(d->root, link);
    AUTO_FREE char *parent = path_parent(path);
    TRY(dir_create_all(parent));
    TRY(path_remove_all(path));
    return symlink(location, path) != 0 ? err_errno("create the link \"%s\"", path) : NULL;
}

/* A location that passes through one of the links leads elsewhere afterwards than when it was checked. */
static err *make_links(const destination *d)
{
    AUTO_STRINGS strings checked = {0};
    VEC_EACH (place, &d->tablespaces)
        strings_add(&checked, path_resolve(place->folder));
    VEC_EACH (place, &d->tablespaces)
        TRY(place->in_place ? NULL : make_link(d, place->link, place->location));
    if (d->wal_directory)
        TRY(make_link(d, "pg_wal", d->wal_directory));
    for (size_t i = 0; i < checked.count; i++) {
        const tablespace_place *place = &d->tablespaces.items[i];
        AUTO_FREE char *now = realpath(place->folder, NULL);
        if (!text_equal(now, checked.items[i]))
            return err_hint(err_new(ERR_INVALID,
                                    "the tablespace location \"%s\" passes through another's link",
                                    place->location),
                            "put it elsewhere with -T");
    }
    return NULL;
}

err *destination_open(destination *d)
{
    AUTO_FREE char *marker = path_join(d->root, RESTORING_FILE);
    TRY(lock_root(d));
    TRY(file_replace(marker, d->root, strlen(d->root)));
    if (d->reused)
        TRY(disable_old_server(d));
    TRY(take_places(d));
    TRY(make_links(d));
    return d->reused ? stale_files_find(d, &d->stale) : NULL;
}

/* What follows `folder` in `path`: "" for the folder itself, and NULL if the path lies elsewhere. */
static const char *below(const char *path, const char *folder)
{
    const char *rest = text_starts_with(path, folder) ? path + strlen(folder) : "-";
    return *rest == '/' ? rest + 1 : *rest ? NULL : rest;
}

/* A tablespace's location may hold others' files, so an entry may only go into our version's folder there. */
static err *check_stays_inside(const destination *d, const char *path)
{
    bool strays = *path && !path_is_plain(path);
    VEC_EACH (place, &d->tablespaces) {
        const char *inside = below(path, place->link);
        strays |= inside && *inside && !below(inside, path_base(place->folder));
    }
    return strays ? err_new(ERR_CORRUPT, "the entry \"%s\" leads out of the cluster's directories", path)
                  : NULL;
}

static bool is_link_to_shared_location(const destination *d, const char *path)
{
    VEC_EACH (place, &d->tablespaces) {
        if (!text_equal(path, place->link))
            continue;
        AUTO_STRINGS strings names = {0};
        err_free(dir_list(place->location, &names));
        VEC_EACH (name, &names)
            if (!text_starts_with(*name, path_base(place->folder)))
                return true;
    }
    return false;
}

err *destination_place(destination *d, const index_entry *entry, char **path)
{
    /* With this file, the server would point the links back to where they were. */
    if (text_equal(entry->path, "tablespace_map"))
        return NULL;
    TRY(check_stays_inside(d, entry->path));
    /* WAL-G, run by root, gets past the guards. The files that were unfinished are missing from its backup.
     */
    if (text_equal(entry->path, FILL_FOLDER))
        return err_new(ERR_CORRUPT, "the backup holds \"%s\", so it was taken of an unfinished directory",
                       entry->path);
    if (source_file_is_of_volume(entry->path) ||
        (entry->kind != ENTRY_DIRECTORY && !partial_wants(d->partial, entry->path)))
        return NULL;
    if (source_file_misdirects(entry->path)) {
        log_warning("leaving out \"%s\", which no backup should hold", entry->path);
        return NULL;
    }
    if (text_equal(entry->path, CONTROL_PATH)) {
        *path = path_join(d->root, RESTORING_FILE);
        return NULL;
    }
    AUTO_FREE char *full = path_join(d->root, entry->path);
    if (d->stale)
        TRY(stale_files_reuse(d->stale, entry, full));
    if (entry->kind != ENTRY_DIRECTORY) {
        *path = str_copy(full);
        return NULL;
    }
    if (is_link_to_shared_location(d, entry->path))
        return dir_sync(full);
    if (mkdir(full, 0700) != 0 && errno != EEXIST)
        return err_errno("create directory \"%s\"", full);
    /*
     * The server refuses a data directory that its group can write or others can enter. A volume mounted
     * below it may stay root's.
     */
    if (chmod(full, (entry->mode & 0750) | 0700) != 0 && !strings_contain(&d->mounts, entry->path))
        return err_hint(err_errno("set the mode of \"%s\"", full), "the directory must belong to this user");
    strings_add(&d->directories, str_copy(full));
    return NULL;
}

static err *sync_directory(void *unused, size_t index, void *paths)
{
    (void)unused;
    return dir_sync(((char **)paths)[index]);
}

err *destination_prune(destination *d)
{
    if (d->stale)
        TRY(stale_files_remove(d->stale));
    stale_files_free(d->stale);
    d->stale = NULL;
    return NULL;
}

err *destination_settle(destination *d)
{
    TRY(destination_prune(d));
    return run_for_each(SYNC_THREADS, d->directories.items, d->directories.count, sync_directory, NULL);
}

err *destination_control(const destination *d, control *out)
{
    AUTO_FREE char *marker = path_join(d->root, RESTORING_FILE);
    AUTO_BUF buf bytes = {0};
    TRY(file_read_all(marker, &bytes));
    return err_wrap(control_parse(&bytes, out), "the backup's pg_control");
}

/* If global is a volume of its own, a crash can leave both files, in a directory that is complete. */
static err *move_control_file(const char *marker, const char *control_path)
{
    AUTO_BUF buf bytes = {0};
    if (rename(marker, control_path) == 0)
        return NULL;
    if (errno != EXDEV)
        return err_errno("create \"%s\"", control_path);
    TRY(file_read_all(marker, &bytes));
    TRY(file_replace(control_path, bytes.data, bytes.length));
    return path_remove_all(marker);
}

err *destination_commit(destination *d)
{
    AUTO_FREE char *marker = path_join(d->root, RESTORING_FILE);
    AUTO_FREE char *control_path = path_join(d->root, CONTROL_PATH);
    AUTO_FREE char *control_directory = path_parent(control_path);
    control parsed;
    TRY(partial_announce(d->partial, d->root));
    if (!partial_wants(d->partial, CONTROL_PATH))
        return NULL;
    TRY(destination_control(d, &parsed));
    if (d->is_fenced) {
        TRY(fence_raise(d->root));
        log_info("this standby is beside its primary, so it stops at a CREATE TABLESPACE that it streams; "
                 "started again, it gives that tablespace a place of its own");
    }
    TRY(dir_sync(d->root));
    TRY(move_control_file(marker, control_path));
    TRY(dir_sync(control_directory));
    TRY(dir_sync(d->root));
    file_close(&d->lock_fd);
    return NULL;
}

void destination_free(destination *d)
{
    if (!d->root)
        return;
    VEC_EACH (place, &d->tablespaces) {
        free(place->link);
        free(place->location);
        free(place->folder);
    }
    VEC_FREE(&d->tablespaces);
    strings_free(&d->mapped_from);
    strings_free(&d->mapped_to);
    strings_free(&d->mounts);
    strings_free(&d->directories);
    stale_files_free(d->stale);
    partial_free(d->partial);
    file_close(&d->lock_fd);
    free(d->wal_directory);
    str_replace(&d->root, NULL);
}
