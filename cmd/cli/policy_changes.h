/* From settings to changes of the archive's policy. */
#pragma once

#include "cmd/cli/command.h"

/* Sets the entries that were given as flags in the object `changes`. */
MUST_USE err *policy_changes_from_flags(const settings *s, json_t *changes);
/* Like `archive_change_policy`, but refuses a lock that the store cannot give. */
MUST_USE err *policy_apply_changes(archive *a, const json_t *changes);
/*
 * Stores the flags, and the host's other values where the archive says nothing yet. Credentials that may not
 * store a policy get a warning. `predecessor` is as for `saved_settings_for_init`.
 */
MUST_USE err *policy_store_at_init(invocation *call, const char *predecessor);
