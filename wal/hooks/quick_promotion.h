/*
 * Lets an archive recovery take writes without first waiting for a checkpoint of all that it has replayed.
 *
 * PostgreSQL skips that checkpoint only if it has seen a request to promote, and outside a standby it looks
 * for one only while it delays a commit. So the server is started with a very long recovery_min_apply_delay,
 * and restore_command leaves the request. At the first commit the server sees it, and from then on delays
 * nothing. The request cannot end a recovery that is no standby's: replay goes on to the end of the WAL or to
 * the target, with every check that it always has.
 *
 * - The delay is only ever on the command line, and restore_command leaves the request exactly when it finds
 *   it there. So neither comes without the other, and a start by hand has neither.
 * - No signal is needed. The postmaster looks for the request when it hears that replay has begun, which is
 *   after the first segment was fetched.
 * - With no commit to delay, or only commits older than the delay, the server makes its checkpoint as usual.
 */
#pragma once

#include "base/err.h"

/* For the server's command line, with hot_standby = off. The value is one that nobody else would choose. */
#define QUICK_PROMOTION_SETTING "recovery_min_apply_delay=2147483641"

/* Call it before each fetch. An error must stop the recovery, which would otherwise wait for weeks. */
MUST_USE err *quick_promotion_request(const char *destination);
/* Removes a request that the server has left lying. Call it only once recovery has ended. */
MUST_USE err *quick_promotion_forget(const char *data_directory);
