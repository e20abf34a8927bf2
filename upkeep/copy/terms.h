/*
 * Copies the terms, which record who has been the cluster's writer. Without them a restore from the
 * destination could choose another timeline.
 */
#pragma once

#include "upkeep/copy/objects.h"

/* List them before the WAL and copy them after it, so that none speaks of WAL that the copy lacks. */
MUST_USE err *terms_list_lasting(archive *a, store_listing *out);
MUST_USE err *terms_copy(const copy_pair *pair, const store_listing *original);
