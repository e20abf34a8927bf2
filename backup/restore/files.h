/* Bringing a backup's files back, which is all of `backup-fetch` and the first half of `restore`. */
#pragma once

#include "backup/restore/unpack.h"

typedef struct {
    archive *archive;
    const backup_info *backup;
    backup_index index;
    destination destination;
    unpack_totals totals;
} file_restore;

/* Loads the index and checks the destination, changing nothing. Free `out` after a failure too. */
MUST_USE err *files_plan(archive *a, const backup_info *backup, const destination_request *request,
                         file_restore *out);
/* Writes all but pg_control, which `destination_commit` adds. */
MUST_USE err *files_write(file_restore *files);
void files_free(file_restore *files);

typedef struct {
    backup_info backup;
    unpack_totals totals;
} fetch_result;

/* `name` may be LATEST. Free `out->backup` after a failure too. */
MUST_USE err *backup_fetch(archive *a, const char *name, const destination_request *request,
                           fetch_result *out);
