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
/* The same, adding the members of this object to the JSON. */
MUST_USE err *retention_run_and_report_with(invocation *call, root_chooser choose, const void *request,
                                            bool confirm, json_t *members);
