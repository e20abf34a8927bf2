/* --as-of: which commands take it, and telling those who need it which time to give. */
#pragma once

#include "cmd/cli/command.h"

/* Before the archive is opened. Fixes a relative time, so that a restored server's hooks get the same moment.
 */
MUST_USE err *as_of_option_apply(const command *c, invocation *call);
/* After a command. If it found the archive empty or damaged and the bucket remembers better, this says so. */
void as_of_option_suggest(const command *c, const invocation *call, err_kind failure);
