/* What `clone` and `patroni clone` share. */
#pragma once

#include "cmd/cli/command.h"
#include "recovery/clone/clone.h"

/* Adds the settings to a request that names its source and directory, clones, and reports. */
MUST_USE err *run_clone(invocation *call, clone_request *request);
