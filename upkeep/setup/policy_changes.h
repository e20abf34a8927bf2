/* What `policy` and `init` store in the archive's policy, and what they refuse to store. */
#pragma once

#include "archive/policy.h"

/* The entries that were given as flags; NULL for the others. */
typedef struct {
    const char *text[POLICY_ENTRY_COUNT];
} policy_flags;

/* ERR_CONFLICT if `period`, a value of s3-retention-period or NULL, asks for a lock that the store lacks. */
MUST_USE err *policy_check_lockable(archive *a, const char *period);
/* Checks the flags' values, and sets them in the object `changes`. */
MUST_USE err *policy_collect_changes(const archive *a, const policy_flags *flags, json_t *changes);
/* Like `archive_change_policy`, but refuses a branch, and a lock that the store cannot give. */
MUST_USE err *policy_apply_changes(archive *a, const json_t *changes);
/*
 * Stores the flags, and the host's other values where the archive has none yet. An archive with no policy
 * inherits that of `predecessor`, which is where the server archived before, or NULL. Credentials that may
 * not store a policy get only a warning.
 */
MUST_USE err *policy_store_at_init(archive *a, const policy_flags *flags, const char *predecessor);
