/* What a slip such as `mv pg copy/` leaves inside a data directory, and must not be removed with it. */
#pragma once

#include "base/err.h"

/* ERR_CONFLICT, with advice, if a folder below it is another data directory or an archive. */
MUST_USE err *strangers_refuse(const char *data_directory);
