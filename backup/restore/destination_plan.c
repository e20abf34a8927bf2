/* Deciding whether a restore may use its directories. */
#include <inttypes.h>
#include <string.h>
#include <sys/stat.h>

#include "backup/format/layout.h"
#include "backup/restore/destination.h"
#include "backup/restore/tablespace_spec.h"
#include "base/file.h"
#include "base/log.h"
#include "base/machine.h"
#include "base/staged.h"
#include "postgres/control.h"
#include "postgres/postmaster.h"

/* A freshly made file system counts as empty. */
static err *is_empty(const char *directory, bool *empty)
{
    AUTO_STRINGS strings names = {0};
    TRY(err_ignore(ERR_NOT_FOUND, dir_list(directory, &names)));
    *empty = true;
    VEC_EACH (name, &names)
        *empty &= text_equal(*name, "lost+found") || text_starts_with(*name, STAGED_PREFIX);
    return NULL;
}

static bool is_unfinished(const char *directory)
{
    AUTO_FREE char *marker = path_join(directory, RESTORING_FILE);
    return file_exists(marker);
}

static err *check_root(const destination_request *request, const backup_info *backup, destination *d)
{
    bool empty = false;
    TRY(is_empty(d->root, &empty));
    d->reused = !empty;
    if (server_is_running(d->root))
        return err_hint(err_new(ERR_CONFLICT, "a server is running in \"%s\"", d->root),
                        "restore into another directory, or stop that server first");
    if (empty || is_unfinished(d->root))
        return NULL;
    if (!request->delta)
        return err_hint(err_new(ERR_CONFLICT, "\"%s\" is not empty", d->root),
                        "name an empty or new directory; --delta reuses a stopped one of this cluster");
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

static bool same_place(const char *a, const char *b)
{
    return path_is_within(a, b) && path_is_within(b, a);
}

static bool links_to(const char *data_directory, const char *link, const char *location)
{
    AUTO_FREE char *path = path_join(data_directory, link);
    return file_exists(path) && same_place(path, location);
}

/* A link alone is no proof: `cp -a` of a cluster links to the original's files. */
static bool owns(const destination *d, const backup_info *backup, const char *link, const char *location)
{
    const char *original = backup->data_directory;
    return d->reused && links_to(d->root, link, location) &&
           !(original && !same_place(original, d->root) && links_to(original, link, location));
}

static err *check_tablespace(const destination *d, const backup_info *backup, const tablespace_place *place,
                             const char *original)
{
    AUTO_FREE char *marker = path_join(place->folder, RESTORING_FILE);
    AUTO_FREE char *mapping = str_format("%s=NEW_DIRECTORY", original);
    AUTO_FREE char *word = text_shell_word(mapping);
    AUTO_BUF buf claimant = {0};
    if (path_is_uncertain(place->folder))
        return err_hint(err_new(ERR_INVALID, "the tablespace location \"%s\" has \"..\" after a missing step",
                                place->location),
                        "give it a plain path with -T %s", word);
    err_free(file_read_all(marker, &claimant));
    bool ours = is_unfinished(d->root) ? text_equal(buf_text(&claimant), d->root)
                                       : owns(d, backup, place->link, place->location);
    /* An empty folder is in use too: it is all that a tablespace has until its first table. */
    if (ours || !file_exists(place->folder))
        return NULL;
    return err_hint(err_new(ERR_CONFLICT, "the tablespace folder \"%s\" exists already", place->folder),
                    "it may be another server's; put the tablespace elsewhere with -T %s, or remove the "
                    "folder if no server uses it",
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

static err *plan_tablespaces(const destination_request *request, const backup_info *backup,
                             const backup_index *index, destination *d)
{
    VEC_EACH (tablespace, &index->tablespaces)
        VEC_PUSH(&d->tablespaces,
                 (tablespace_place){str_format("pg_tblspc/%u", tablespace->oid),
                                    request->tablespace_parent
                                        ? str_format("%s/%u", request->tablespace_parent, tablespace->oid)
                                        : default_location(tablespace->text, backup, d),
                                    NULL});
    if (request->tablespace_spec)
        TRY(tablespace_spec_apply(request->tablespace_spec, d));
    VEC_EACH (mapping, &request->tablespace_mappings)
        TRY(apply_mapping(*mapping, request->replays_wal, index, d));
    for (size_t i = 0; i < d->tablespaces.count; i++) {
        tablespace_place *place = &d->tablespaces.items[i];
        place->folder = path_join(place->location, index->tablespace_folder);
        for (size_t j = 0; j < i; j++)
            if (same_place(place->folder, d->tablespaces.items[j].folder))
                return err_new(ERR_INVALID, "two tablespaces would share \"%s\"", place->location);
        TRY(check_tablespace(d, backup, place, index->tablespaces.items[i].text));
        if (!request->tablespace_parent)
            log_info("tablespace %s goes to \"%s\"", path_base(place->link), place->folder);
    }
    return NULL;
}

static err *plan_wal_directory(const destination_request *request, const backup_info *backup, destination *d)
{
    if (!request->wal_directory)
        return NULL;
    bool empty = false;
    d->wal_directory = path_absolute(request->wal_directory);
    AUTO_FREE char *inside = path_join(d->root, "pg_wal");
    struct stat status;
    if (lstat(inside, &status) == 0 && S_ISDIR(status.st_mode))
        return err_hint(err_new(ERR_CONFLICT, "\"%s\" is a directory, not a link", inside),
                        "leave out --wal-dir, or move it to the new place and link it first");
    if (path_is_within(d->wal_directory, d->root) && !links_to(d->root, "pg_wal", d->wal_directory))
        return err_new(ERR_INVALID, "the WAL directory \"%s\" lies inside the data directory",
                       d->wal_directory);
    TRY(is_empty(d->wal_directory, &empty));
    if (empty || owns(d, backup, "pg_wal", d->wal_directory))
        return NULL;
    return err_new(ERR_CONFLICT, "the WAL directory \"%s\" is not empty", d->wal_directory);
}

err *destination_plan(const destination_request *request, const backup_info *backup,
                      const backup_index *index, destination *out)
{
    *out = (destination){.root = path_absolute(request->directory), .lock_fd = -1};
    TRY(check_root(request, backup, out));
    TRY(plan_tablespaces(request, backup, index, out));
    return plan_wal_directory(request, backup, out);
}

bool destination_free_space(const destination *d, uint64_t *bytes)
{
    AUTO_FREE dev_t *devices = mem_zeroed(d->tablespaces.count + 1, sizeof(dev_t));
    *bytes = 0;
    for (size_t i = 0; i <= d->tablespaces.count; i++) {
        AUTO_FREE char *existing = str_copy(i == 0 ? d->root : d->tablespaces.items[i - 1].location);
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
