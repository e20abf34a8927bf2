/* Showing the policy in force. */
#pragma once

#include "cmd/cli/command.h"

/* As text or JSON. The command's flags do not count as the host's settings. */
MUST_USE err *report_policy(invocation *call);
/* A short paragraph for `init`. */
void say_policy_briefly(archive *a);
