/* Making sure that a server which is about to be promoted will be the only primary. */
#pragma once

#include "recovery/promote/catch_up.h"

/*
 * Has a standby catch up, takes the next term, and runs `promote_server` while it answers for the new
 * primary. A server that does not archive only catches up. `is_standby` is false for a recovery paused at its
 * target.
 */
MUST_USE err *contest_and_promote(promotion *p, bool is_standby, err *(*promote_server)(promotion *p));
