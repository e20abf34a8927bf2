/* Throwing away all that a branch has written, and making its server again. */
#pragma once

#include "recovery/branch/writer.h"
#include "recovery/branch_server/make.h"

typedef struct {
    bool to_newest; /* the parent's newest state, instead of the fork */
    bool force;     /* even if a server or a thin copy elsewhere may be using it */

    /* Set by `branch_reset_begin`. */
    archive *branch;
    branch_writer writer;
    label port;
} branch_reset;

/*
 * Reads how the branch that `request` names was made, and fills in what `recipe` and `request` leave open.
 * The request borrows from `reset`. Free that after a failure too.
 */
MUST_USE err *branch_reset_begin(archive *main, branch_reset *reset, branch_recipe *recipe,
                                 restore_request *request);
/* Proves that the fork can be restored, and that nothing else uses the branch. It changes nothing. */
MUST_USE err *branch_reset_check(const branch_reset *reset, restore_request *request, lsn *fork);
/* After the check. One that fails or is interrupted can be repeated. Free `out` after a failure too. */
MUST_USE err *branch_reset_run(const branch_reset *reset, const restore_request *request,
                               plan_announcer announce, restore_result *out);
void branch_reset_free(branch_reset *reset);
