/* Bringing a backup's files back, which is all of `backup-fetch` and the first half of `restore`. */
#pragma once

#include "archive/hold.h"
#include "backup/unpack/selection.h"
#include "backup/unpack/unpack_tars.h"
#include "recovery/instant/lay_out.h"

typedef struct {
    const catalog *backups;
    const backup_info *backup;
    hold *hold;        /* on the backup and the WAL after it */
    bool replays_next; /* the caller needs the hold for the WAL, and lets go of it itself */
    bool forks_branch; /* whose record will keep the backup */
    chain chain;
    chain_outline outline; /* only for a server that starts before its data is there */
    tar_chain tars;
    const backup_index *index; /* the backup's own */
    skipped_databases skipped;
    destination destination;
    uint64_t spare_space; /* left once the files are written */
    unpack_totals totals;
} file_restore;

/* Opens the backup's chain and checks the destination, changing nothing. Free `out` after a failure too. */
MUST_USE err *files_plan(const catalog *backups, const backup_info *backup,
                         const destination_request *request, const strings *only_databases,
                         file_restore *out);
MUST_USE err *files_check_space(const destination_request *request, bool is_thin, file_restore *files);
MUST_USE err *files_load_outline(file_restore *files);
/*
 * From here until `destination_commit`, no server can start in the directory. Until the files are freed,
 * expiry spares the backup and the WAL that follows it in `source`.
 */
MUST_USE err *files_open(archive *source, file_restore *files);
/* Writes all but pg_control, which `destination_commit` adds. */
MUST_USE err *files_write(file_restore *files);
/* In its place, for a server that starts before its data is there. It completes `job` from the files. */
MUST_USE err *files_lay_out(file_restore *files, lay_out_job job);
void files_free(file_restore *files);

typedef struct {
    backup_info backup;
    unpack_totals totals;
} fetch_result;

/* `name` may be LATEST. Free `out->backup` after a failure too. */
MUST_USE err *backup_fetch(archive *a, const char *name, const destination_request *request,
                           fetch_result *out);
