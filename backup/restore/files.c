#include "backup/restore/files.h"

#include <inttypes.h>

#include "backup/catalog/lineage.h"
#include "backup/restore/server_config.h"
#include "base/file.h"
#include "base/log.h"

err *files_plan(archive *a, const backup_info *backup, const destination_request *request, file_restore *out)
{
    const char *location = store_location(a->store);
    *out = (file_restore){.archive = a, .backup = backup};
    if (*location == '/' && path_is_within(location, request->directory))
        return err_new(ERR_INVALID, "the archive \"%s\" lies inside the directory to restore into", location);
    if (!backup->has_index)
        return err_hint(
            err_new(ERR_INVALID, "backup %s was not written by wal-c and has no index", backup->name),
            "restore it with WAL-G, or name another from `wal-c backup-list`");
    if (backup->damaged_pages > 0)
        log_warning("backup %s holds %" PRIu64 " pages that were already damaged when it was taken",
                    backup->name, backup->damaged_pages);
    TRY(backup_index_load(a, backup->name, backup->index, &out->index));
    return destination_plan(request, backup, &out->index, &out->destination);
}

err *files_write(file_restore *files)
{
    destination *d = &files->destination;
    TRY(destination_open(d));
    log_info("restoring backup %s (%s) into \"%s\"%s", files->backup->name,
             format_size(files->backup->size).text, d->root,
             d->reused ? ", keeping the pages that are right" : "");
    unpack_job job = {
        .archive = files->archive, .backup = files->backup->name, .index = &files->index, .destination = d};
    err *e = unpack_backup(&job, &files->totals);
    if (!e)
        e = destination_settle(d);
    return err_hint(e, "the directory cannot start as it is; the same command again resumes the restore");
}

void files_free(file_restore *files)
{
    backup_index_free(&files->index);
    destination_free(&files->destination);
}

static err *fetch(archive *a, const backup_info *backup, const destination_request *request,
                  unpack_totals *totals)
{
    file_restore files;
    err *e = files_plan(a, backup, request, &files);
    if (!e)
        e = files_write(&files);
    if (!e)
        e = server_config_install_saved(files.destination.root, false);
    if (!e)
        e = destination_commit(&files.destination);
    *totals = files.totals;
    files_free(&files);
    return e;
}

err *backup_fetch(archive *a, const char *name, const destination_request *request, fetch_result *out)
{
    lineage model;
    const backup_info *backup = NULL;
    *out = (fetch_result){0};
    err *e = lineage_load(a, TIMELINES_ONLY, &model);
    if (!e)
        e = lineage_find_backup(&model, name, &backup);
    if (!e) {
        out->backup = backup_info_copy(backup);
        e = fetch(a, backup, request, &out->totals);
    }
    lineage_free(&model);
    return err_wrap(e, "fetch backup %s", name);
}
