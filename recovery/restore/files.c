#include "recovery/restore/files.h"

#include <inttypes.h>

#include "backup/catalog/copies.h"
#include "backup/catalog/lineage.h"
#include "backup/catalog/readings.h"
#include "base/file.h"
#include "base/log.h"
#include "base/text.h"
#include "postgres/control.h"
#include "postgres/postmaster.h"
#include "postgres/server.h"
#include "recovery/host/server_config.h"
#include "recovery/instant/state.h"
#include "wal/objects/role.h"

/* What a reused directory holds, and what skipped databases take, is not known yet, so those go unchecked. */
err *files_check_space(const destination_request *request, bool is_thin, file_restore *files)
{
    uint64_t needed = is_thin ? 0 : files->backup->size, room = 0;
    bool known = destination_free_space(&files->destination, &room);
    files->spare_space = !known ? UINT64_MAX : room - MIN(room, needed);
    if (!known || room >= needed || request->ignore_space || files->destination.reused ||
        files->destination.partial || files->skipped.count > 0)
        return NULL;
    return err_hint(err_new(ERR_INVALID, "the backup needs %s, and only %s are free",
                            format_size(needed).text, format_size(room).text),
                    request->tablespace_parent
                        ? "make room, or name another place with --scratch"
                        : "make room, or spread it with -T and --wal-dir; on a file system that compresses, "
                          "--ignore-space goes ahead");
}

static err *explain(const file_restore *files, err *e)
{
    e = reading_blame(files->backups, files->backup, e);
    if (!err_is(e, ERR_CORRUPT) && !err_is(e, ERR_NOT_FOUND))
        return e;
    return err_hint(e, "this backup is damaged; unless it was named, the same command now passes over it; or "
                       "name an older one from `wal-c backup-list`");
}

/* wal-c deletes only within these folders, whatever else the archive's directory holds. */
static bool lies_beside_archive(const char *place, const char *location)
{
    static const char *const folders[] = {WAL_FOLDER, BACKUP_FOLDER, OWN_FOLDER, "catchup_005/"};
    bool is_beside = location && path_is_within(place, location);
    for (size_t i = 0; i < COUNT_OF(folders) && is_beside; i++) {
        AUTO_FREE char *folder = path_join(location, folders[i]);
        is_beside = !path_is_within(place, folder) && !path_is_within(folder, place);
    }
    if (is_beside)
        log_warning("\"%s\" shares the directory \"%s\" with the archive, so one loss can take both", place,
                    location);
    return is_beside;
}

/* Deleting from the archive would remove the server's files, and removing the server the archive's. */
static err *check_outside_archive(const char *location, const destination_request *request,
                                  const destination *d)
{
    AUTO_STRINGS strings places = {0};
    strings_add(&places, str_copy(d->root));
    if (d->wal_directory)
        strings_add(&places, str_copy(d->wal_directory));
    VEC_EACH (tablespace, &d->tablespaces)
        if (!request->shares_with_archive || !lies_beside_archive(tablespace->location, location))
            strings_add(&places, str_copy(tablespace->location));
    VEC_EACH (place, &places)
        if (location && path_is_within(*place, location))
            return err_hint(err_new(ERR_INVALID, "\"%s\" lies inside the archive \"%s\"", *place, location),
                            "name a place outside it");
    return NULL;
}

/* A restore that was interrupted after its download has left a whole server. Tell a rerun how to go on. */
static err *check_earlier_restore(const destination_request *request)
{
    const char *root = request->directory;
    if (!dir_has(root, ROLE_FILE) || !dir_has(root, "recovery.signal") || !dir_has(root, CONTROL_PATH))
        return NULL;
    directory_use use = server_use_of(root);
    bool is_up = use == USE_RUNNING && server_is_running(root);
    AUTO_FREE char *command = server_command(root, is_up ? "stop" : "start");
    if (is_up)
        return err_hint(
            err_new(ERR_CONFLICT,
                    "a server is running in \"%s\", still in the recovery of an earlier restore", root),
            "unless it is paused, it finishes by itself; to begin again, stop it (%s) and add --delta",
            command);
    if (use != USE_STOPPED || request->delta)
        return NULL;
    return err_hint(err_new(ERR_CONFLICT,
                            "\"%s\" is not empty: an earlier restore has written it, and its "
                            "recovery has not finished",
                            root),
                    "add --delta, which keeps the files that are there; or start it as it is: %s", command);
}

err *files_plan(const catalog *backups, const backup_info *backup, const destination_request *request,
                const strings *only_databases, file_restore *out)
{
    const char *location = archive_location(archive_main(backup->home));
    *out = (file_restore){backups, backup};
    if (archive_lies_in(backup->home, request->directory))
        return err_new(ERR_INVALID, "the archive \"%s\" lies inside the directory to restore into", location);
    TRY(check_earlier_restore(request));
    log_and_free(LOG_WARNING, catalog_check_one_cluster(backups));
    if (backup->damaged_pages > 0)
        log_warning("backup %s holds %" PRIu64 " pages that were already damaged when it was taken",
                    backup->name, backup->damaged_pages);
    err *e = chain_open(backups, backup, &out->chain);
    TRY(explain(out, e ? e : tar_chain_open(&out->chain, &out->tars)));
    out->index = &out->chain.items[0].index;
    TRY(selection_make(out->index, only_databases, &out->skipped));
    TRY(destination_plan(request, backup, out->index, &out->destination));
    return check_outside_archive(archive_directory(archive_main(backup->home)), request, &out->destination);
}

static bool is_kept_by_branch(const archive *source, const file_restore *files)
{
    const branch_record *branch = archive_branch(source);
    return files->forks_branch || (text_equal(branch->backup, files->backup->name) &&
                                   text_equal(branch->backup_home, archive_branch_name(files->backup->home)));
}

err *files_open(archive *source, file_restore *files)
{
    destination *d = &files->destination;
    files->hold = (is_kept_by_branch(source, files) ? hold_begin_spare : hold_begin)(
        source, files->backup->home, files->backup->name, JOB_READS);
    d->abandon_fill = fill_abandon;
    TRY(destination_open(d));
    log_info("restoring backup %s (%s) into \"%s\"%s", files->backup->name,
             format_size(files->backup->size).text, d->root,
             d->reused && files->tars.members.count == 0 ? ", keeping the pages that are right" : "");
    return NULL;
}

static err *place(void *d, const index_entry *entry, char **path)
{
    return destination_place(d, entry, path);
}

static err *settle(void *files)
{
    return destination_settle(&((file_restore *)files)->destination);
}

/* Only the backup itself counts as read: from its ancestors a restore takes just some of the pages. */
static err *note_clean_reading(void *argument)
{
    const file_restore *files = argument;
    if (!files->destination.reused && !files->destination.partial && files->skipped.count == 0 &&
        !files->backup->read_back)
        reading_found_sound(files->backup);
    return NULL;
}

err *files_write(file_restore *files)
{
    destination *d = &files->destination;
    err *e =
        files->tars.members.count > 0
            ? unpack_tars(&(tar_unpack_job){&files->tars, d->root, place, d, &files->skipped}, &files->totals)
            : unpack_backup(&(unpack_job){&files->chain, d, &files->skipped}, &files->totals);
    if (!e && !files->replays_next)
        hold_let_go(files->hold);
    e = e ? explain(files, e) : RUN_TOGETHER(files, settle, note_clean_reading);
    return err_hint(e, "the directory cannot start as it is; the same command again resumes the restore");
}

err *files_load_outline(file_restore *files)
{
    return explain(files, chain_outline_load(&files->chain, &files->outline));
}

err *files_lay_out(file_restore *files, lay_out_job job)
{
    job.files = (unpack_job){&files->chain, &files->destination, &files->skipped};
    job.outline = &files->outline;
    err *e = lay_out(&job, &files->totals);
    chain_outline_free(&files->outline);
    return err_hint(e ? explain(files, e) : settle(files),
                    "the directory cannot start as it is; the same command again resumes the restore");
}

void files_free(file_restore *files)
{
    chain_outline_free(&files->outline);
    hold_end(files->hold);
    VEC_FREE(&files->skipped);
    tar_chain_free(&files->tars);
    chain_free(&files->chain);
    destination_free(&files->destination);
}

static err *fetch(const lineage *model, const backup_info *backup, const destination_request *request,
                  unpack_totals *totals)
{
    file_restore files;
    err *e = files_plan(&model->backups, backup, request, &(strings){0}, &files);
    if (!e)
        e = files_check_space(request, false, &files);
    if (!e)
        e = files_open(model->archive, &files);
    if (!e)
        e = files_write(&files);
    if (!e)
        e = server_config_relocate(files.destination.root);
    if (!e)
        e = destination_commit(&files.destination);
    *totals = files.totals;
    files_free(&files);
    return e;
}

/* Sets `*again` if the backup has failed, and another archive may do better. */
static err *fetch_once(archive *a, const char *name, const destination_request *request, fetch_result *out,
                       bool *again)
{
    AUTO_LINEAGE lineage model = {0};
    const backup_info *backup = NULL;
    *out = (fetch_result){0};
    TRY(lineage_load(a, TIMELINES_ONLY, &model));
    TRY(lineage_find_backup(&model, name, &backup));
    out->backup = backup_info_copy(backup);
    err *e = fetch(&model, backup, request, &out->totals);
    *again = e && copies_go_on(a, &model.backups, backup, e);
    return e;
}

err *backup_fetch(archive *a, const char *name, const destination_request *request, fetch_result *out)
{
    bool again = false;
    err *e = fetch_once(a, name, request, out, &again);
    while (again) {
        again = false;
        err_free(e);
        backup_info_free(&out->backup);
        e = fetch_once(a, name, request, out, &again);
    }
    return err_wrap(e, "fetch backup %s", name);
}
