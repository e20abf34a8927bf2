/* Rebuilding a server from the archive. */
#pragma once

#include "backup/restore/request.h"
#include "backup/restore/unpack.h"
#include "wal/replay.h"

typedef struct {
    char *directory;
    char *backup;
    unpack_totals totals;
    bool is_copy;
    bool started;
    timeline_id timeline; /* the new one if started, else the one that recovery will follow */
    label port;           /* if started */
    last_commit commit;   /* recovered if started, else the last that the archive holds */
    strings missing;      /* what did not come back */
} restore_result;

/* Free `out` after a failure too. */
MUST_USE err *restore(archive *a, const restore_request *request, restore_result *out);
void restore_result_free(restore_result *result);
