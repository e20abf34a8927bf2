/*
 * Carries a plan out beside jobs on other hosts, and so that it can be killed at any point.
 *
 * A job announces itself (by a lease, a mark or a branch's record) and then checks that its backup's sentinel
 * is there. The sweep removes the sentinels and then looks for announcements. So at least one of the two sees
 * the other: the job gives up, or the sweep puts the sentinels back. Only then does any data go.
 *
 * On a full store it goes on without the lease and the record that it would write first.
 */
#pragma once

#include "upkeep/retention/plan.h"

/* Runs `work` as the archive's only expiry. */
MUST_USE err *sweep_exclusively(archive *a, err *(*work)(void *context, const lease *own), void *context);
/* Call it from such `work`. Afterwards the plan also keeps whatever another job turned out to need. */
MUST_USE err *sweep(inventory *stock, retention_plan *plan);
