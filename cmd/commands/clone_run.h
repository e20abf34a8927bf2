/* What `clone` and `patroni clone` share. */
#pragma once

#include "cmd/cli/command.h"
#include "recovery/clone/clone.h"

/* Completes the server and the request from the settings, clones, and reports. */
MUST_USE err *run_clone(invocation *call, new_server *server, clone_request *request);
