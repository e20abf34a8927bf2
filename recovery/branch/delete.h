/* Removing a branch and all that it has stored. */
#pragma once

#include "archive/archive.h"

typedef struct {
    const char *name;
    bool confirm; /* otherwise nothing is changed */
    bool force;   /* even if it seems to be in use */
} branch_deletion;

typedef struct {
    size_t objects;
    uint64_t bytes;
} deletion_totals;

/* Refuses a branch that has children. The record goes before the objects, and a rerun removes whatever is
 * left. */
MUST_USE err *branch_delete(archive *main, const branch_deletion *request, deletion_totals *out);
/* Removes all objects under the branch's prefix. Only for a branch that has no record. */
MUST_USE err *branch_clear_objects(archive *branch);
