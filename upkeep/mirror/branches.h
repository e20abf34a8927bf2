/* Removing from a mirror the branches that the first archive no longer has. */
#pragma once

#include "archive/mirrors.h"
#include "recovery/branch/delete.h"

/* `branch_delete`. `*had_it` is false, and nothing is done, if the mirror has nothing of that name. */
MUST_USE err *mirror_delete_branch(mirror *m, const branch_deletion *request, deletion_totals *out,
                                   bool *had_it);
/* Those that are past their time. The first archive has decided whether anything still needs them. */
MUST_USE err *mirror_expire_branches(archive *other);
