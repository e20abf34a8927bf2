/* Giving up root. */
#pragma once

#include <sys/types.h>

#include "base/err.h"

/* For good, with that user's groups and home directory. Call it before there is a second thread. */
MUST_USE err *user_become(uid_t user);
