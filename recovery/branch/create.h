/* Making a branch exist. It copies nothing: its record names what it reads from its parent. */
#pragma once

#include "recovery/plan/plan.h"

/* ERR_CONFLICT if the name is taken, other than by an unfinished attempt at this very branch. */
MUST_USE err *branch_check_restore(const new_server *server, archive *branch, archive *parent,
                                   const recovery_plan *plan, const char *data_directory);
MUST_USE err *branch_create(const new_server *server, archive *branch, const lineage *parent,
                            const recovery_plan *plan);
