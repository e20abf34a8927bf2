/* What commands say of a branch's server, and of the branches that `expire` ends. */
#pragma once

#include "cmd/cli/command.h"
#include "recovery/branch_server/expiry.h"
#include "recovery/restore/restore.h"

/* Like `report_recovery`, for a request with a recipe. */
void report_branch_server(const invocation *call, const restore_request *request,
                          const restore_result *result);

json_t *json_expired_branches(const branch_expiry *expiry);
void say_expired_branches(const branch_expiry *expiry, bool confirm);
