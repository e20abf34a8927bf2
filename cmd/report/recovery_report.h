/* What a restore is going to do, and what it did. */
#pragma once

#include "cmd/cli/command.h"
#include "recovery/restore/restore.h"

/* To the log. */
void announce_plan(const restore_request *request, const restore_result *planned);
/* To stdout. */
void report_recovery(const invocation *call, const restore_request *request, const restore_result *result);
