/* Removing the server of a branch whose history is about to be deleted. */
#pragma once

#include "base/err.h"

/* Fails as `branch_server_remove` would, and changes nothing. */
MUST_USE err *branch_server_check_removable(const char *data_directory);
/* Like `discard`, with all its proofs, except that WAL which cannot be archived is given up. */
MUST_USE err *branch_server_remove(const char *data_directory);
