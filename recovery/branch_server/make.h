/* Making the server of a new branch, or of one that begins anew, with its --after-start script. */
#pragma once

#include "recovery/branch/recipe.h"
#include "recovery/restore/restore.h"

/*
 * Like `restore`, for a request with a recipe. If that has a script, the server must be one that we start,
 * and libpq's variables are taken out of the environment. After a failure it is stopped and cannot start.
 */
MUST_USE err *branch_server_make(archive *parent, const restore_request *request, plan_announcer announce,
                                 restore_result *out);
