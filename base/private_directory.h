/* Where one user's processes on this host keep their sockets and notes. */
#pragma once

#include "base/err.h"

/*
 * A directory in `shared`, or in /tmp if that is NULL, that only this user can enter. It is created if need
 * be. The caller frees `*path`.
 */
MUST_USE err *private_directory(const char *shared, char **path);
