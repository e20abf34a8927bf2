#include "recovery/instant/lay_out.h"

#include <fcntl.h>

#include "backup/catalog/permanence.h"
#include "base/file.h"
#include "base/log.h"
#include "base/process.h"
#include "base/staged.h"
#include "base/text.h"
#include "fillmap/placeholder.h"
#include "postgres/data_files.h"
#include "postgres/versions.h"
#include "recovery/instant/directory.h"
#include "recovery/instant/first_files.h"
#include "recovery/instant/source.h"

_Static_assert(FILL_PAGE == HASHED_PAGE, "a bit stands for what one hash checks");

typedef struct {
    const lay_out_job *job;
    unpack_totals *totals;
    const char *root;
    fill_source source;
    first_files first;
    VEC(const outline_file *) lazy;
} layout;

/* A merged backup is named after its first segment, so a full one cannot be merged into another. */
static err *refuse_without_frames(const backup_info *member, const backup_info *newest)
{
    err *e = err_new(ERR_INVALID, "backup %s %s, so it cannot be entered at a page", member->name,
                     member->is_foreign ? "was written by WAL-G" : "is one lzma stream");
    if (!newest->parent)
        return err_hint(e, "leave out --instant and --thin; only a chain can be merged into a backup that "
                           "allows them, and any new backup of wal-c's does, unless it is in lzma");
    return err_hint(e,
                    "leave out --instant and --thin, or first make a backup that can: `wal-c merge %s "
                    "--compression zstd`",
                    newest->name);
}

err *lay_out_check(const chain *members)
{
    const backup_info *newest = members->items[0].backup;
    int major = major_of(newest->server_version);
    if (!major_is_known(major))
        return err_hint(err_new(ERR_INVALID,
                                "only PostgreSQL %d to %d can start before its data is there, not %d",
                                PG_OLDEST_MAJOR, PG_NEWEST_MAJOR, major),
                        "leave out --instant and --thin");
    VEC_EACH (member, members)
        if (!chain_member_has_frames(member))
            return refuse_without_frames(member->backup, newest);
    return NULL;
}

/* Only the server reads these files, by whole pages, and it never renames them. */
static bool can_wait(const outline_file *file)
{
    bool is_transaction_log = text_starts_with(file->path, "pg_xact/") ||
                              text_starts_with(file->path, "pg_multixact/") ||
                              text_starts_with(file->path, "pg_commit_ts/");
    return !file->content && file->size % FILL_PAGE == 0 &&
           (is_transaction_log || relation_file_parse(file->path, &(relation_file){0}));
}

static err *place_all(layout *l)
{
    VEC_EACH (file, &l->job->outline->files) {
        AUTO_FREE char *path = NULL;
        index_entry entry = {file->path, file->is_directory ? ENTRY_DIRECTORY : ENTRY_WHOLE, file->mode,
                             file->size};
        TRY(destination_place(l->job->files.destination, &entry, &path));
        if (!path)
            continue;
        bool is_wanted = selection_wants(l->job->files.skipped, file->path);
        l->totals->files += is_wanted;
        l->totals->bytes += is_wanted ? file->size : 0;
        if (is_wanted && can_wait(file))
            VEC_PUSH(&l->lazy, file);
        else
            VEC_PUSH(&l->first, (first_file){file, str_copy(path), is_wanted});
    }
    return destination_prune(l->job->files.destination);
}

/* A hard link costs a fraction of a new file. Where none can be made, a new placeholder takes over. */
static err *make_placeholders(void *argument)
{
    const layout *l = argument;
    const destination *d = l->job->files.destination;
    const char *model = NULL;
    int root = d->lock_fd;
    VEC_EACH (file, &l->lazy) {
        const char *path = (*file)->path;
        TRY(cancel_check());
        if (d->reused && unlinkat(root, path, 0) != 0 && errno != ENOENT)
            return err_errno("remove \"%s\"", path);
        if (model && linkat(root, model, root, path, 0) == 0)
            continue;
        if (symlinkat(PLACEHOLDER_TARGET, root, path) != 0)
            return err_errno("create \"%s\"", path);
        if (faccessat(root, path, F_OK, 0) == 0 || errno != PLACEHOLDER_ERROR)
            return err_hint(err_new(ERR_INVALID, "the file system of \"%s\" cannot keep it unreadable", path),
                            "leave out --instant and --thin");
        model = path;
    }
    return NULL;
}

static err *write_map(const layout *l)
{
    AUTO_BUF buf entries = {0}, names = {0};
    fill_header header = {.version = FILL_MAP_VERSION, l->job->is_thin ? FILL_THIN : 0, l->lazy.count};
    memcpy(header.magic, FILL_MAP_MAGIC, sizeof header.magic);
    buf_append(&entries, &header, sizeof header);
    VEC_EACH (file, &l->lazy) {
        fill_entry entry = {names.length, (*file)->size, header.word_count, (*file)->mode, (*file)->part};
        header.word_count += fill_entry_words(&entry);
        buf_append(&entries, &entry, sizeof entry);
        buf_append(&names, (*file)->path, strlen((*file)->path) + 1);
    }
    header.names_size = round_up(names.length, sizeof(uint64_t));
    memcpy(entries.data, &header, sizeof header);
    buf_append(&entries, names.data, names.length);

    AUTO_FREE char *folder = path_join(l->root, FILL_FOLDER), *path = path_join(l->root, FILL_MAP_FILE);
    AUTO_STAGED staged_file file = STAGED_NONE;
    AUTO_FILL_DIRECTORY fill_directory d = {0};
    TRY(staged_open(folder, &file));
    errno = posix_fallocate(
        file.fd, 0, (off_t)(entries.length - names.length + header.names_size + header.word_count * 8));
    if (errno)
        return err_errno("create \"%s\"", path);
    TRY(file_write_at(file.fd, path, entries.data, entries.length, 0));
    TRY(staged_commit(&file, path, STAGED_DURABLE));
    TRY(fill_directory_open(l->root, true, &d));
    return fill_map_error(&d, fill_map_adopt(&d.map));
}

static err *put_file(const layout *l, const char *name, const void *data, size_t length)
{
    AUTO_FREE char *path = path_join(l->root, name);
    return file_replace(path, data, length);
}

static err *make_guard(const layout *l, const char *name)
{
    AUTO_FREE char *path = path_join(l->root, name), *folder = path_parent(path);
    TRY(dir_create_all(folder));
    return mkdir(path, 0) != 0 ? err_errno("create \"%s\"", path) : NULL;
}

static err *write_state(void *argument)
{
    const layout *l = argument;
    AUTO_FREE char *program = process_own_path();
    TRY(put_file(l, FILL_PROGRAM_FILE, program, strlen(program)));
    TRY(write_map(l));
    TRY(make_guard(l, FILL_SERVER_GUARD));
    return make_guard(l, FILL_WALKER_GUARD);
}

static err *write_first_files(void *argument)
{
    layout *l = argument;
    return first_files_write(l->job->files.chain, &l->first, &l->totals->downloaded);
}

static err *hold_chain(void *argument)
{
    const layout *l = argument;
    const backup_info *backup = l->job->files.chain->items[0].backup;
    /* These come first, so that a rerun can give up the hold of a restore that was killed. */
    TRY(put_file(l, FILL_SETTINGS_FILE, l->job->settings->data, l->job->settings->length));
    TRY(fill_source_save(&l->source, l->root));
    err *e = fill_source_hold(&l->source, archive_main(l->job->through), l->root, l->job->is_thin);
    /* An expiry removes a sentinel before it looks for holds, so one that has missed ours shows there. */
    if (!err_is(e, ERR_DENIED) && !err_is_full(e))
        return e ? e : chain_check_sentinels(l->job->files.chain);
    bool is_permanent = false;
    if (err_succeeded(backup_is_permanent(backup->home, backup->name, &is_permanent)) && is_permanent)
        return err_ignore_if(true, e);
    if (l->job->needs_hold)
        return err_wrap(e, "an expiry could remove the backup that this server would run on");
    log_and_free(LOG_WARNING, err_wrap(e, "this copy stops working if its backup expires"));
    return NULL;
}

err *lay_out(const lay_out_job *job, unpack_totals *totals)
{
    const char *root = job->files.destination->root;
    *totals = (unpack_totals){.downloaded = job->outline->downloaded};
    layout l = {job, totals, root, fill_source_of(job->files.chain, job->through)};
    AUTO_FREE char *folder = path_join(root, FILL_FOLDER);
    err *e = place_all(&l);
    if (!e)
        e = dir_create_all(folder);
    if (!e)
        e = RUN_TOGETHER(&l, write_first_files, make_placeholders, write_state, hold_chain);
    fill_source_free(&l.source);
    first_files_free(&l.first);
    VEC_FREE(&l.lazy);
    return e;
}
