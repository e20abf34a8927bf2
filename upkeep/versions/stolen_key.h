/* Whether the archive would outlive someone who has this host's key and wants it gone. */
#pragma once

#include "archive/archive.h"
#include "storage/versions.h"

typedef struct {
    bucket_answer survives;
    char *finding;
    const char *advice; /* NULL if there is nothing to add */
} theft_verdict;

/* May write and remove a small object. `out->finding` is the caller's. */
MUST_USE err *judge_stolen_key(archive *a, theft_verdict *out);
