/*
 * Copying an archive to another. Stored bytes move unchanged, and are checked on their way. Only what is
 * damaged is overwritten, and no deletion is passed on. At every moment the copy is an archive that restores,
 * and the same call again resumes.
 */
#pragma once

#include "upkeep/copy/objects.h"

typedef struct {
    archive_config from, to;
    const char *backup; /* NULL copies everything, branches included */
    bool with_later_wal;
    bool follow;     /* goes on, through failures that may pass, until cancelled */
    double interval; /* seconds between its looks at the source */
} copy_request;

/* Damage and gaps are no error: it copies what it can, and lists them in `totals->problems`. */
MUST_USE err *archive_copy(const copy_request *request, copy_totals *totals);
