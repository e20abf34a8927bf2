/* Frees the space of deleted objects in a versioned bucket, where deleting only hides them. */
#pragma once

#include "archive/archive.h"
#include "archive/policy_entries.h"

/* `*seconds` is negative for never. It is left alone if the policy does not say. */
MUST_USE err *freeing_delay_parse(const policy_in_force *policy, double *seconds);

/* For the holder of the expiry lease. A failure is only logged, since nothing depends on this. */
void free_expired_versions(archive *a);
/* The same after `delete everything`. It frees nothing unless this host's own setting asks for it. */
void free_all_versions(archive *a);
