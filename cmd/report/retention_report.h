/* What `expire` and the forms of `delete` share. */
#pragma once

#include "cmd/cli/command.h"
#include "upkeep/retention/plan.h"

#define CONFIRM_OPTION(type)                                                                                 \
    {                                                                                                        \
        "confirm", 0, OPTION_SWITCH, offsetof(type, confirm),                                                \
            .help = "really delete; without it, only show the plan"                                          \
    }

/* Plans, deletes if `confirm` is set, and prints what goes and what stays. */
MUST_USE err *retention_run_and_report(invocation *call, root_chooser choose, const void *request,
                                       bool confirm);
/* The same for any archive. With a `document` it adds its members to that, and prints nothing. */
MUST_USE err *retention_run_and_describe(archive *a, root_chooser choose, const void *request, bool confirm,
                                         json_t *document);
