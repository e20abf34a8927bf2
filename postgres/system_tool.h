/* Running the programs with which a distribution manages its servers. */
#pragma once

#include "base/buf.h"

/*
 * argv[0] is a name in /usr/bin or /bin. The program gets none of our settings or credentials, since it may
 * run as root or start a server. An error quotes its complaint. `output` may be NULL.
 */
MUST_USE err *system_tool_run(const char *const *argv, buf *output);
