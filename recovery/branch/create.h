/* Making a branch exist, or begin anew. It copies nothing: its record names what it reads from its parent. */
#pragma once

#include "recovery/plan/plan.h"

/* ERR_CONFLICT if the plan would show a branch's data as it was before its --after-start script succeeded. */
MUST_USE err *branch_check_open(const new_server *server, archive *source, const recovery_plan *plan);
/*
 * What branches have to say against any restore from `source`: that check, and ERR_CONFLICT if a new branch's
 * name is taken, other than by an unfinished attempt at this very branch.
 */
MUST_USE err *branch_check_restore(const new_server *server, archive *branch, archive *source,
                                   const recovery_plan *plan, const char *data_directory);
MUST_USE err *branch_create(const new_server *server, archive *branch, const lineage *parent,
                            const recovery_plan *plan);
