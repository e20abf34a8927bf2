/* Finds out by trying what a bucket does with a deleted object, since many keys may not read its settings. */
#pragma once

#include "storage/versions.h"

typedef struct {
    bucket_answer keeps_versions;
    bucket_answer may_remove; /* these credentials may remove a version for good */
} version_trial;

/* Writes and deletes one small object. What the credentials may not try stays unknown. */
MUST_USE err *versions_try(store *s, version_trial *out);
