#include "postgres/ownership.h"

#include <errno.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <inttypes.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/file.h"
#include "base/json.h"
#include "base/log.h"
#include "base/staged.h"
#include "base/task.h"
#include "base/text.h"
#include "base/volumes.h"
#include "fillmap/names.h"
#include "postgres/control.h"
#include "postgres/postmaster.h"
#include "postgres/server_processes.h"

static bool is_version_folder(const char *path)
{
    const char *name = path_base(path);
    return fnmatch("PG_[0-9]*_[0-9]*", name, 0) == 0 && !name[strspn(name, "PG_0123456789.")];
}

static char *owner_file_of(const char *place)
{
    return is_version_folder(place) ? str_format("%s" OWNER_FILE_SUFFIX, place)
                                    : path_join(place, OWNER_FILE);
}

/* Without the device, whose number can change at a reboot. */
label directory_identity(const char *directory)
{
    struct statx status;
    if (statx(AT_FDCWD, directory, 0, STATX_INO | STATX_BTIME, &status) != 0)
        return (label){0};
    struct statx_timestamp born =
        status.stx_mask & STATX_BTIME ? status.stx_btime : (struct statx_timestamp){0};
    return label_of("%" PRIx64 "-%" PRIx64 ".%x", (uint64_t)status.stx_ino, (uint64_t)born.tv_sec,
                    born.tv_nsec);
}

label ownership_version_folder(const char *data_directory)
{
    AUTO_FREE char *version_file = path_join(data_directory, "PG_VERSION");
    AUTO_BUF buf version = {0};
    control cluster = {0};
    err_free(file_read_all(version_file, &version));
    err_free(control_read(data_directory, &cluster, NULL));
    return cluster.catalog_version
               ? label_of("PG_%ld_%u", strtol(buf_text(&version), NULL, 10), cluster.catalog_version)
               : (label){0};
}

void ownership_list_places(const char *data_directory, strings *places)
{
    AUTO_FREE char *links = path_join(data_directory, "pg_tblspc");
    AUTO_FREE char *wal = path_join(data_directory, "pg_wal");
    AUTO_STRINGS strings oids = {0};
    if (path_is_link(wal) && file_exists(wal))
        strings_add(places, str_copy(wal));
    err_free(dir_list(links, &oids));
    if (oids.count == 0)
        return;
    /* A location may hold the folders of other versions too. An unfinished restore does not tell its own. */
    label own = ownership_version_folder(data_directory);
    VEC_EACH (oid, &oids) {
        AUTO_FREE char *location = path_join(links, *oid);
        AUTO_STRINGS strings names = {0};
        err_free(dir_list(location, &names));
        VEC_EACH (name, &names)
            if (*own.text ? text_equal(*name, own.text) : is_version_folder(*name))
                strings_add(places, path_join(location, *name));
    }
}

static void list_mounts(const char *data_directory, strings *places)
{
    AUTO_STRINGS strings mounts = {0};
    volumes_below(data_directory, &mounts);
    VEC_EACH (mount, &mounts)
        strings_add(places, path_join(data_directory, *mount));
}

static bool leads_to(const char *data_directory, const char *place)
{
    AUTO_STRINGS strings places = {0};
    ownership_list_places(data_directory, &places);
    list_mounts(data_directory, &places);
    strings_add(&places, path_join(data_directory, "pg_wal"));
    VEC_EACH (each, &places)
        if (path_is_same(*each, place))
            return true;
    return false;
}

/* True if it lies below the directory with no link or mount on the way. */
static bool lies_inside(const char *data_directory, const char *place)
{
    AUTO_STRINGS strings mounts = {0};
    if (!path_is_within(place, data_directory))
        return false;
    list_mounts(data_directory, &mounts);
    VEC_EACH (mount, &mounts)
        if (path_is_within(place, *mount))
            return false;
    return true;
}

/* The directories that the owner file names: none if it is missing, or was written for an earlier place. */
static json_t *read_owners(const char *place)
{
    AUTO_FREE char *path = owner_file_of(place);
    AUTO_BUF buf text = {0};
    AUTO_JSON json_t *file = NULL;
    err *e = file_read_all(path, &text);
    err_free(e ? e : json_parse(&text, &file));
    json_t *owners = json_object_get(file, "data_directories");
    bool is_valid =
        json_is_array(owners) && text_equal(json_member_text(file, "place"), directory_identity(place).text);
    return is_valid ? json_incref(owners) : json_array();
}

/* Adds this directory to `owners`, and writes them. */
static err *write_owners(const char *data_directory, const char *place, json_t *owners)
{
    AUTO_FREE char *path = owner_file_of(place);
    AUTO_FREE char *resolved = realpath(data_directory, NULL);
    json_array_append_new(owners, json_pack("{so ss}", "path", json_text(resolved), "identity",
                                            directory_identity(data_directory).text));
    AUTO_JSON json_t *file =
        json_pack("{ss sO}", "place", directory_identity(place).text, "data_directories", owners);
    AUTO_BUF buf text = {0};
    json_print(file, 2, &text);
    buf_putc(&text, '\n');
    /* The server's user must be able to read one that root's backup-fetch wrote. */
    AUTO_STAGED staged_file staged = STAGED_NONE;
    AUTO_FREE char *folder = path_parent(path);
    TRY(staged_open(folder, &staged));
    if (fchmod(staged.fd, 0644) != 0)
        log_and_free(LOG_DEBUG, err_errno("set the mode of \"%s\"", path));
    TRY(file_write_at(staged.fd, path, text.data, text.length, 0));
    return staged_commit(&staged, path, STAGED_REPLACE | STAGED_DURABLE);
}

err *ownership_claim(const char *data_directory, const char *place)
{
    AUTO_JSON json_t *owners = json_array();
    return lies_inside(data_directory, place) ? NULL : write_owners(data_directory, place, owners);
}

/*
 * Adds to `rivals` the other directories that the owner file names and that still link to the place. Returns
 * whether this directory is the last of the remaining ones. The file lists them in the order in which they
 * ran, so the data in the place is the last one's.
 */
static bool check_owners(const char *data_directory, const char *place, json_t *rivals)
{
    AUTO_JSON json_t *owners = read_owners(place);
    bool is_named = false;
    for (size_t i = 0; i < json_array_size(owners); i++) {
        json_t *owner = json_array_get(owners, i);
        const char *path = json_member_text(owner, "path");
        /* A snapshot of the volume has the same identity, so the one at the recorded path comes first. */
        if (path && !path_is_same(path, data_directory) && leads_to(path, place))
            json_array_append(rivals, owner);
        else
            is_named =
                text_equal(json_member_text(owner, "identity"), directory_identity(data_directory).text);
    }
    return is_named;
}

void ownership_note_running(const char *data_directory)
{
    AUTO_STRINGS strings places = {0};
    struct stat status;
    /* The server's user could not read a file of ours. */
    if (stat(data_directory, &status) != 0 || status.st_uid != geteuid())
        return;
    ownership_list_places(data_directory, &places);
    list_mounts(data_directory, &places);
    VEC_EACH (place, &places) {
        AUTO_JSON json_t *rivals = json_array();
        if (lies_inside(data_directory, *place) || check_owners(data_directory, *place, rivals))
            continue;
        if (server_use_of(data_directory) != USE_RUNNING)
            return;
        log_and_free(LOG_DEBUG, write_owners(data_directory, *place, rivals));
    }
}

void ownership_forget_dropped(const char *data_directory, strings *known)
{
    AUTO_STRINGS strings places = {0};
    VEC_EACH (place, known) {
        AUTO_FREE char *owner_file = owner_file_of(*place);
        if (!file_exists(*place))
            unlink(owner_file);
    }
    strings_free(known);
    ownership_list_places(data_directory, &places);
    VEC_EACH (place, &places)
        strings_add(known, path_resolve(*place));
}

err *ownership_refuse_running_users(const char *data_directory, const char *place)
{
    AUTO_STRINGS strings servers = {0};
    server_processes_list_directories(&servers);
    VEC_EACH (server, &servers)
        if (!path_is_same(*server, data_directory) && leads_to(*server, place))
            return err_new(ERR_CONFLICT, "the server that runs in \"%s\" uses it", *server);
    return NULL;
}

static time_t modified_at(const char *data_directory, const char *name)
{
    AUTO_FREE char *path = path_join(data_directory, name);
    struct stat status;
    return stat(path, &status) == 0 ? status.st_mtime : 0;
}

/*
 * When the directory's last byte was written, if its server stopped in order. An instant restore may be
 * filled after that. Its last step is to remove its guard from global, which leaves the time on that folder.
 */
static time_t stopped_at(const char *data_directory)
{
    control cluster = {0};
    err_free(control_read(data_directory, &cluster, NULL));
    bool is_clean = cluster.state == CLUSTER_SHUT_DOWN || cluster.state == CLUSTER_SHUT_DOWN_IN_RECOVERY;
    if (!is_clean || dir_has(data_directory, FILL_FOLDER))
        return 0;
    return MAX(modified_at(data_directory, CONTROL_PATH), modified_at(data_directory, "global"));
}

/* Looks for signs of a server that /proc does not show and that wrote no owner file: open or newer files. */
static err *refuse_traces(const char *directory, time_t stopped)
{
    enum { CLOCKS_MAY_DIFFER_SECONDS = 2 };
    AUTO_STRINGS strings names = {0};
    TRY(cancel_check());
    TRY(dir_list(directory, &names));
    VEC_EACH (name, &names) {
        AUTO_FREE char *path = path_join(directory, *name);
        struct stat status;
        /* Relations, their folders and WAL segments have names of digits, with no dot but before a number. */
        if (**name < '0' || **name > '9' || text_ends_with(*name, ".backup") ||
            text_ends_with(*name, FILL_SIDE_SUFFIX) || lstat(path, &status) != 0)
            continue;
        if (S_ISDIR(status.st_mode))
            TRY(refuse_traces(path, stopped));
        else if (status.st_nlink == 1 && file_is_open_elsewhere(path))
            return err_new(ERR_CONFLICT, "a process has \"%s\" open", path);
        else if (status.st_nlink == 1 && stopped && status.st_mtime > stopped + CLOCKS_MAY_DIFFER_SECONDS)
            return err_new(ERR_CONFLICT, "\"%s\" was written after this directory's server had stopped",
                           path);
    }
    return NULL;
}

err *ownership_prove(const char *data_directory, const char *place)
{
    AUTO_JSON json_t *rivals = json_array();
    TRY(ownership_refuse_running_users(data_directory, place));
    if (lies_inside(data_directory, place))
        return NULL;
    bool is_named = check_owners(data_directory, place, rivals);
    if (json_array_size(rivals) > 0)
        return err_new(ERR_CONFLICT, "the data directory \"%s\" uses it",
                       json_member_text(json_array_get(rivals, 0), "path"));
    if (!is_named)
        return err_new(ERR_CONFLICT, "nothing shows that it belongs to \"%s\"", data_directory);
    /* What is open in a running server's place is no sign of another. */
    return server_is_running(data_directory) ? NULL : refuse_traces(place, stopped_at(data_directory));
}

static err *refuse_servers_inside(const char *data_directory)
{
    AUTO_STRINGS strings servers = {0};
    server_processes_list_directories(&servers);
    VEC_EACH (server, &servers) {
        AUTO_STRINGS strings places = {0};
        if (path_is_same(*server, data_directory))
            continue;
        ownership_list_places(*server, &places);
        strings_add(&places, str_copy(*server));
        VEC_EACH (place, &places) {
            /* A container's path can have a namesake here. */
            AUTO_FREE char *resolved = realpath(*place, NULL);
            if (resolved && path_is_same(resolved, *place) && path_is_within(resolved, data_directory))
                return err_hint(err_new(ERR_CONFLICT,
                                        "\"%s\" holds \"%s\", which the server in \"%s\" is using",
                                        data_directory, resolved, *server),
                                "name another directory, or stop that server and move its files out");
        }
    }
    return NULL;
}

/* Passes over the folders of relations, which are large and which nobody fills by hand. */
static err *refuse_nested_servers(const char *directory, bool is_top)
{
    AUTO_STRINGS strings names = {0};
    err_free(dir_list(directory, &names));
    if (!is_top && strings_contain(&names, "postmaster.pid"))
        TRY(server_require_stopped(directory));
    VEC_EACH (name, &names) {
        AUTO_FREE char *path = path_join(directory, *name);
        struct stat status;
        if ((*name)[strspn(*name, "0123456789")] && lstat(path, &status) == 0 && S_ISDIR(status.st_mode))
            TRY(refuse_nested_servers(path, false));
    }
    return NULL;
}

err *ownership_prove_contents(const char *data_directory)
{
    AUTO_STRINGS strings mounts = {0};
    TRY(refuse_servers_inside(data_directory));
    TRY(refuse_nested_servers(data_directory, true));
    list_mounts(data_directory, &mounts);
    VEC_EACH (mount, &mounts) {
        bool unused = false;
        err_free(directory_is_unused(*mount, &unused));
        TRY(err_hint(err_wrap(unused ? NULL : ownership_prove(data_directory, *mount),
                              "what is mounted at \"%s\" may be another server's", *mount),
                     "unmount it, or empty it if no server uses it"));
    }
    return NULL;
}

err *ownership_remove_place(const char *place)
{
    AUTO_FREE char *resolved = realpath(place, NULL);
    AUTO_STRINGS strings names = {0};
    if (!resolved)
        return err_ignore(ERR_NOT_FOUND, err_errno("find \"%s\"", place));
    AUTO_FREE char *owner_file = owner_file_of(resolved);
    TRY(dir_list(resolved, &names));
    /* The proof goes last, so that an interrupted removal can be repeated. */
    VEC_EACH (name, &names) {
        AUTO_FREE char *path = path_join(resolved, *name);
        if (!text_equal(*name, "lost+found") && !text_equal(*name, OWNER_FILE))
            TRY(path_remove_all(path));
    }
    TRY(path_remove_all(owner_file));
    bool may_stay = rmdir(resolved) == 0 || errno == EBUSY || errno == ENOTEMPTY || errno == EACCES;
    return may_stay ? NULL : err_errno("remove \"%s\"", resolved);
}

/* NULL if it is no server's. */
static const char *describe_use(const char *directory)
{
    if (dir_has(directory, "PG_VERSION") &&
        (dir_has(directory, CONTROL_PATH) || dir_has(directory, "postmaster.pid")))
        return "data directory";
    if (is_version_folder(directory) && file_exists(directory))
        return "tablespace";
    return dir_has(directory, "archive_status") ? "WAL directory" : NULL;
}

err *ownership_check_outside_others(const char *data_directory, const char *path)
{
    AUTO_FREE char *step = path_resolve(path);
    /* Start at the parent. If the path itself is in use, the caller finds that it is not empty. */
    if (!is_version_folder(step) && !path_is_same(step, data_directory))
        str_replace(&step, path_parent(step));
    bool is_the_directory = text_equal(path, data_directory);
    for (; strlen(step) > 1; str_replace(&step, path_parent(step))) {
        bool is_own = path_is_same(step, data_directory) && !is_version_folder(step);
        const char *use = is_own ? NULL : describe_use(step);
        if (is_own && !is_the_directory)
            return NULL;
        if (use)
            return err_new(ERR_CONFLICT, "\"%s\" lies inside \"%s\", another server's %s", path, step, use);
    }
    return NULL;
}

err *directory_is_unused(const char *directory, bool *unused)
{
    AUTO_STRINGS strings names = {0};
    *unused = false;
    TRY(err_ignore(ERR_NOT_FOUND, dir_list(directory, &names)));
    *unused = true;
    VEC_EACH (name, &names) {
        AUTO_FREE char *path = path_join(directory, *name);
        struct stat status;
        if (text_equal(*name, "lost+found") || text_starts_with(*name, STAGED_PREFIX))
            continue;
        /* An empty version folder is all that a tablespace has until its first table. */
        *unused = lstat(path, &status) == 0 && S_ISDIR(status.st_mode) && !is_version_folder(path) &&
                  access(path, R_OK | X_OK) == 0;
        if (*unused)
            TRY(directory_is_unused(path, unused));
        if (!*unused)
            break;
    }
    return NULL;
}
