/* What other commands need to know of, and do to, a directory that an instant restore has not finished. */
#pragma once

#include <limits.h>

#include "base/err.h"
#include "base/units.h"

typedef struct {
    bool is_thin;
    bool has_filler;    /* one is running */
    bool is_copy;       /* of another unfinished directory, which `problem` explains */
    bool lacks_library; /* the configuration no longer loads it, so the server cannot start */
    uint64_t bytes, missing_bytes;
    uint64_t downloaded;       /* since the filler was last started */
    uint64_t waits;            /* how often the server has waited for a page since it started */
    double waited_seconds;     /* in all its processes together */
    char problem[512];         /* what stops the filler at present; "" if nothing does */
    bool problem_is_permanent; /* the backup is damaged or gone */
    double idle_seconds;       /* since a running filler was started, or last wrote a page */
    struct {
        char text[NAME_MAX + 1]; /* an incremental's name is too long for a label */
    } backup;
    uint64_t hold_id;
} fill_status;

/* Cheap. True from the moment that the directory is laid out until the last trace of the fill has gone. */
bool directory_is_unfinished(const char *data_directory);
/* ERR_NOT_FOUND if the directory is whole. Changes nothing, so root may ask too. */
MUST_USE err *fill_status_read(const char *data_directory, fill_status *out);
/*
 * For a stopped directory that is about to be removed or overwritten, and can never start afterwards. Ends
 * its filler, gives up its hold on the backup if the archive can be reached, and removes its pg_control, its
 * state and its guards. A whole one is left alone.
 */
MUST_USE err *fill_abandon(const char *data_directory);
