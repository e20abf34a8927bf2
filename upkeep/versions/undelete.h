/* Puts an archive in a versioned bucket back as it was. It removes no version, so it can itself be undone. */
#pragma once

#include "archive/archive.h"

typedef struct {
    bool confirm;
    bool discards_newer; /* also hides what has been written since */
} undelete_request;

typedef struct {
    size_t deleted, overwritten; /* the objects that come back */
    uint64_t bytes;              /* of those */
    size_t backups, wal_files;   /* of which any object comes back */
    size_t hidden;
    size_t newer;            /* objects that have been written since, and stay */
    strings newer_records;   /* those of them that steer wal-c */
    strings older_records;   /* records that go back to an older content, and holds that come back */
    strings remade_branches; /* begun anew since, and left as they are */
} undelete_result;

/*
 * `then` is the archive opened as of a time. Changes nothing without `confirm`. Free `out` after a failure
 * too.
 */
MUST_USE err *undelete(archive *then, const undelete_request *request, undelete_result *out);
void undelete_result_free(undelete_result *result);
