/*
 * Decides whether a restore may use its directories.
 *
 * Each must be unused, or else proved to be stopped and this data directory's own (postgres/postmaster.h and
 * postgres/ownership.h), and none may lie inside another server's. Where there is no proof, we refuse.
 */
#include <inttypes.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "backup/format/layout.h"
#include "backup/source/fill_traces.h"
#include "backup/unpack/destination.h"
#include "backup/unpack/strangers.h"
#include "backup/unpack/tablespace_spec.h"
#include "base/file.h"
#include "base/log.h"
#include "base/machine.h"
#include "base/process.h"
#include "base/volumes.h"
#include "postgres/control.h"
#include "postgres/ownership.h"
#include "postgres/postmaster.h"
#include "postgres/tablespace_fence.h"
#include "wal/hooks/tablespace_guard.h"

/* A restore that was killed before it removed pg_control has left a server, which may have run since. */
static bool is_unfinished(const char *directory)
{
    return dir_has(directory, RESTORING_FILE) && !dir_has(directory, CONTROL_PATH);
}

static err *check_reusable(const destination_request *request, const backup_info *backup,
                           const destination *d)
{
    /* Reusing a directory removes all that the fetch does not bring. */
    if (request->only.mask)
        return err_hint(err_new(ERR_CONFLICT, "\"%s\" is not empty", d->root),
                        "--mask needs an empty or new directory");
    if (is_unfinished(d->root))
        return NULL;
    if (!request->delta)
        return err_hint(err_new(ERR_CONFLICT, "\"%s\" is not empty", d->root),
                        "name an empty or new directory; --delta reuses a stopped one of this cluster");
    /* A removal that failed at a standby's fence, or at an instant restore's guard, has left no server. */
    if ((fence_stands(d->root) || directory_has_fill_traces(d->root)) && !dir_has(d->root, CONTROL_PATH))
        return NULL;
    control existing;
    TRY(err_hint(err_wrap(control_read(d->root, &existing, NULL),
                          "\"%s\" is neither a data directory nor an unfinished restore", d->root),
                 "name an empty or new directory"));
    if (existing.system_id == backup->system_id)
        return NULL;
    return err_hint(err_new(ERR_CONFLICT, "\"%s\" holds another cluster, with system identifier %" PRIu64,
                            d->root, existing.system_id),
                    "name an empty or new directory");
}

/* PostgreSQL takes each entry of these two folders for a tablespace or a slot, and fails to start. */
static err *check_volume(const destination *d, const char *mount)
{
    AUTO_FREE char *path = path_join(d->root, mount);
    AUTO_FREE char *lost = path_join(path, "lost+found");
    AUTO_FREE char *user = process_user_name(geteuid());
    if (access(path, W_OK | X_OK) != 0)
        return err_hint(err_errno("write to the volume at \"%s\"", path), "give it to %s with chown", user);
    if ((text_equal(mount, "pg_tblspc") || text_equal(mount, "pg_replslot")) && file_exists(lost))
        return err_hint(err_new(ERR_INVALID, "PostgreSQL cannot work with a lost+found in \"%s\"", path),
                        "remove that empty folder with rmdir");
    return NULL;
}

static err *check_root(const destination_request *request, const backup_info *backup, destination *d)
{
    bool unused = false;
    TRY(directory_is_unused(d->root, &unused));
    d->reused = !unused;
    TRY(server_require_stopped(d->root));
    TRY(err_hint(ownership_check_outside_others(d->root, d->root), "name a directory outside it"));
    if (d->reused) {
        TRY(check_reusable(request, backup, d));
        TRY(ownership_prove_contents(d->root));
        TRY(is_unfinished(d->root) ? NULL : strangers_refuse(d->root));
    }
    volumes_below(d->root, &d->mounts);
    VEC_EACH (mount, &d->mounts)
        TRY(check_volume(d, *mount));
    return NULL;
}

static bool links_to(const char *data_directory, const char *link, const char *location)
{
    AUTO_FREE char *path = path_join(data_directory, link);
    return file_exists(path) && path_is_same_place(path, location);
}

/* An interrupted restore may not have made the link yet, and a move breaks one that leads inside. */
static err *prove_own(const destination *d, const char *link, const char *location, const char *place)
{
    if (!d->reused ||
        !(is_unfinished(d->root) || links_to(d->root, link, location) || path_is_within(place, d->root)))
        return err_new(ERR_CONFLICT, "it may be another server's");
    return ownership_prove(d->root, place);
}

static err *check_tablespace(const destination *d, tablespace_place *place, const char *original)
{
    AUTO_FREE char *mapping = str_format("%s=NEW_DIRECTORY", original);
    AUTO_FREE char *word = text_shell_word(mapping);
    /* A link of that name is replaced, and anything else has been proved with the root. */
    if (place->in_place)
        return NULL;
    if (path_is_uncertain(place->folder))
        return err_hint(err_new(ERR_INVALID, "the tablespace location \"%s\" has \"..\" after a missing step",
                                place->location),
                        "give it a plain path with -T %s", word);
    TRY(err_hint(ownership_check_outside_others(d->root, place->location),
                 "put the tablespace elsewhere with -T %s", word));
    /* An empty folder is in use too: it is all that a tablespace has until its first table. */
    place->is_reused = file_exists(place->folder);
    if (!place->is_reused)
        return NULL;
    TRY(err_hint(err_wrap(ownership_refuse_running_users(d->root, place->folder),
                          "the tablespace folder \"%s\" exists already", place->folder),
                 "put the tablespace elsewhere with -T %s", word));
    return err_hint(err_wrap(prove_own(d, place->link, place->location, place->folder),
                             "the tablespace folder \"%s\" exists already", place->folder),
                    "put the tablespace elsewhere with -T %s, or remove the folder if no server uses it",
                    word);
}

static err *split_mapping(const char *mapping, char **from, char **to)
{
    AUTO_BUF buf old_path = {0};
    AUTO_BUF buf new_path = {0};
    buf *side = &old_path;
    for (const char *at = mapping; *at; at++) {
        if (*at == '=' && side == &old_path)
            side = &new_path;
        else
            buf_putc(side, at[0] == '\\' && at[1] == '=' ? *++at : *at);
    }
    if (old_path.length == 0 || new_path.length == 0)
        return err_new(ERR_INVALID, "the tablespace mapping \"%s\" is not OLD=NEW", mapping);
    *from = path_absolute(old_path.data);
    *to = path_absolute(new_path.data);
    return NULL;
}

static err *apply_mapping(const char *mapping, bool replays_wal, const backup_index *index, destination *d)
{
    AUTO_FREE char *from = NULL;
    AUTO_FREE char *to = NULL;
    AUTO_STRINGS strings known = {0};
    TRY(split_mapping(mapping, &from, &to));
    strings_add(&d->mapped_from, str_copy(from));
    strings_add(&d->mapped_to, str_copy(to));
    for (size_t i = 0; i < index->tablespaces.count; i++) {
        strings_add(&known, path_absolute(index->tablespaces.items[i].text));
        if (text_equal(*VEC_LAST(&known), from)) {
            str_replace(&d->tablespaces.items[i].location, str_copy(to));
            return NULL;
        }
    }
    AUTO_FREE char *list = strings_join(&known, ", ");
    err *e = err_new(ERR_INVALID, "the backup has no tablespace at \"%s\" (it has %s)", from,
                     *list ? list : "none");
    if (!replays_wal)
        return e;
    log_and_free(LOG_WARNING, err_hint(e, "the mapping applies if the WAL creates one there"));
    return NULL;
}

/* A tablespace inside the old data directory moves with it. */
static char *default_location(const char *original, const backup_info *backup, const destination *d)
{
    AUTO_FREE char *old_root = str_format("%s/", backup->data_directory ? backup->data_directory : "?");
    return text_starts_with(original, old_root) ? path_join(d->root, original + strlen(old_root))
                                                : str_copy(original);
}

/* A reused directory's own tablespace stays where it is, with its pages. */
static char *location_for_copy(const destination *d, const char *link, const char *version_folder,
                               int server_version)
{
    AUTO_FREE char *path = path_join(d->root, link);
    AUTO_FREE char *location = path_is_link(path) ? realpath(path, NULL) : NULL;
    char *inside = tablespaces_can_be_in_place(server_version)
                       ? str_copy(path)
                       : str_format("%s/" REDIRECTED_TABLESPACES "/%s", d->root, path_base(link));
    if (!location || path_is_within(location, d->root))
        return inside;
    AUTO_FREE char *folder = path_join(location, version_folder);
    if (err_succeeded(ownership_prove(d->root, folder)))
        str_replace(&inside, str_copy(location));
    return inside;
}

static err *plan_tablespaces(const destination_request *request, const backup_info *backup,
                             const backup_index *index, destination *d)
{
    VEC_EACH (tablespace, &index->tablespaces) {
        char *link = str_format("pg_tblspc/%u", tablespace->oid);
        char *location = request->tablespace_parent
                             ? str_format("%s/%u", request->tablespace_parent, tablespace->oid)
                         : request->keeps_inside
                             ? location_for_copy(d, link, index->tablespace_folder, backup->server_version)
                             : default_location(tablespace->text, backup, d);
        VEC_PUSH(&d->tablespaces, (tablespace_place){link, location});
    }
    if (request->tablespace_spec)
        TRY(tablespace_spec_apply(request->tablespace_spec, d));
    VEC_EACH (mapping, &request->tablespace_mappings)
        TRY(apply_mapping(*mapping, request->replays_wal, index, d));
    for (size_t i = 0; i < d->tablespaces.count; i++) {
        tablespace_place *place = &d->tablespaces.items[i];
        AUTO_FREE char *link = path_join(d->root, place->link);
        place->folder = path_join(place->location, index->tablespace_folder);
        place->in_place = text_equal(place->location, link);
        for (size_t j = 0; j < i; j++)
            if (!place->in_place && path_is_same_place(place->folder, d->tablespaces.items[j].folder))
                return err_new(ERR_INVALID, "two tablespaces would share \"%s\"", place->location);
        TRY(check_tablespace(d, place, index->tablespaces.items[i].text));
        if (!request->tablespace_parent)
            log_info("tablespace %s goes to \"%s\"", path_base(place->link), place->folder);
    }
    return NULL;
}

/* A reused directory keeps its WAL on the disk where it was, if that place is proved to be its own. */
static void keep_wal_directory(destination *d)
{
    AUTO_FREE char *link = path_join(d->root, "pg_wal");
    AUTO_FREE char *place = path_is_link(link) ? realpath(link, NULL) : NULL;
    if (!place || path_is_within(place, d->root))
        return;
    err *e = prove_own(d, "pg_wal", place, place);
    d->wal_directory = e ? NULL : str_copy(place);
    log_and_free(LOG_DEBUG, e);
}

static err *plan_wal_directory(const destination_request *request, destination *d)
{
    if (!request->wal_directory) {
        keep_wal_directory(d);
        return NULL;
    }
    bool unused = false;
    d->wal_directory = path_absolute(request->wal_directory);
    AUTO_FREE char *inside = path_join(d->root, "pg_wal");
    struct stat status;
    if (lstat(inside, &status) == 0 && S_ISDIR(status.st_mode))
        return err_hint(err_new(ERR_CONFLICT, "\"%s\" is a directory, not a link", inside),
                        "leave out --wal-dir, or move it to the new place and link it first");
    if (path_is_within(d->wal_directory, d->root) && !links_to(d->root, "pg_wal", d->wal_directory))
        return err_new(ERR_INVALID, "the WAL directory \"%s\" lies inside the data directory",
                       d->wal_directory);
    if (path_is_within(d->root, d->wal_directory))
        return err_new(ERR_INVALID, "the data directory lies inside the WAL directory \"%s\"",
                       d->wal_directory);
    TRY(directory_is_unused(d->wal_directory, &unused));
    if (unused)
        return err_hint(ownership_check_outside_others(d->root, d->wal_directory), "name another --wal-dir");
    return err_hint(
        err_wrap(prove_own(d, "pg_wal", d->wal_directory, d->wal_directory),
                 "the WAL directory \"%s\" is not empty", d->wal_directory),
        "name an empty or new one with --wal-dir; this one may hold WAL that exists nowhere else");
}

/* If the source's tablespace is visible here, we share storage with the source, even from another host. */
static bool sees_source_tablespace(const backup_index *index, const destination *d)
{
    for (size_t i = 0; i < index->tablespaces.count; i++) {
        AUTO_FREE char *original = path_join(index->tablespaces.items[i].text, index->tablespace_folder);
        if (file_exists(original) && !path_is_same(original, d->tablespaces.items[i].folder))
            return true;
    }
    return false;
}

static err *plan_fence(const destination_request *request, const backup_info *backup,
                       const backup_index *index, destination *d)
{
    d->is_fenced =
        request->primary && (fence_primary_is_here(request->primary) || sees_source_tablespace(index, d) ||
                             fence_paths_may_be_shared(d->root, backup->system_id, request->keeps_inside));
    return d->is_fenced ? fence_check_version(backup->server_version) : NULL;
}

err *destination_plan(const destination_request *request, const backup_info *backup,
                      const backup_index *index, destination *out)
{
    *out = (destination){.root = path_absolute(request->directory), .lock_fd = -1};
    TRY(check_root(request, backup, out));
    TRY(partial_plan(&request->only, backup, index, &out->partial));
    TRY(plan_tablespaces(request, backup, index, out));
    TRY(plan_wal_directory(request, out));
    return plan_fence(request, backup, index, out);
}

bool destination_free_space(const destination *d, uint64_t *bytes)
{
    AUTO_STRINGS strings places = {0};
    strings_add(&places, str_copy(d->root));
    VEC_EACH (place, &d->tablespaces)
        strings_add(&places, str_copy(place->location));
    VEC_EACH (mount, &d->mounts)
        if (!text_starts_with(*mount, "pg_wal"))
            strings_add(&places, path_join(d->root, *mount));
    AUTO_FREE dev_t *devices = mem_zeroed(places.count, sizeof(dev_t));
    *bytes = 0;
    for (size_t i = 0; i < places.count; i++) {
        AUTO_FREE char *existing = str_copy(places.items[i]);
        struct stat status = {0};
        uint64_t room = 0;
        while (stat(existing, &status) != 0 && strlen(existing) > 1)
            str_replace(&existing, path_parent(existing));
        if (!machine_free_space(existing, &room))
            return false;
        devices[i] = status.st_dev;
        for (size_t j = 0; j < i; j++)
            room = devices[j] == devices[i] ? 0 : room;
        *bytes += room;
    }
    return true;
}
