/* What `check` finds out about the policy. Each problem is returned with its advice as the hint. */
#pragma once

#include "archive/policy.h"

/* NULL if every setting of this host that belongs in the archive's policy is there. */
MUST_USE err *policy_find_unstored(const policy_in_force *policy, const archive_config *config);
/* NULL if none of this host's settings overrules the archive. */
MUST_USE err *policy_find_overruled(const policy_in_force *policy);

/*
 * Compares the lock of a WAL file that has just been archived with the policy. ERR_CONFLICT if it falls
 * short, and any other kind if that cannot be said for sure. `out` has no date if the policy asks for no
 * lock.
 */
MUST_USE err *policy_check_wal_lock(archive *a, const char *name, object_lock *out);
