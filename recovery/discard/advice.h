/* What `discard` says of a directory that it refuses. The path is often wrong, so it never says "rm". */
#pragma once

#include "base/err.h"

/* Gives `e` a hint that names the copies and branches' servers that run on this host. Passes NULL through. */
MUST_USE err *discard_advise_other_path(err *e);
/* ERR_CONFLICT if the directory keeps WAL that a server before it never archived. */
MUST_USE err *discard_refuse_kept_wal(const char *data_directory);
