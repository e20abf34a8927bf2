/*
 * The rules of `expire`. A backup stays if any rule wants it, and one that cannot be restored counts for
 * none.
 */
#pragma once

#include "base/err.h"

struct retention_plan;

/* 0 turns a rule off. */
typedef struct {
    unsigned full, daily, weekly, monthly, yearly;
    double window, wal; /* seconds */
} retention_policy;

bool policy_is_empty(const retention_policy *policy);
/* A `root_chooser` for a retention_policy. */
MUST_USE err *policy_choose(struct retention_plan *plan, const void *policy);
