/* Ending the branches that are past their time. */
#pragma once

#include "recovery/branch/delete.h"

typedef struct {
    char *name;
    instant expired;
    char *kept_because; /* NULL if it ends */
    server_place server;
    bool removes_directory;
    bool leaves_directory; /* which is on another host, or is another user's */
} expired_branch;

typedef struct {
    VEC(expired_branch) due;
    bool has_any_ttl; /* some branch has a time to live, past or not */
} branch_expiry;

/*
 * Changes nothing unless `confirm` is set. A branch that something else still reads from is kept. Any other
 * failure keeps that branch too, and is returned once the rest are done. Free `out` after a failure too.
 */
MUST_USE err *branches_expire(archive *main, bool confirm, branch_expiry *out);
void branch_expiry_free(branch_expiry *expiry);
