/* Which of an archive's storages an `st` command works on: the archive itself, a mirror or a failover
 * storage. */
#pragma once

#include "cmd/cli/command.h"

#define EVERY_STORAGE "all"

/* Do not close `*out`. */
MUST_USE err *st_open_storage(archive *first, const char *name, archive **out);
/* Goes on after a storage has failed, and returns the first failure. */
MUST_USE err *st_on_storages(const invocation *call, const char *name,
                             err *(*run)(archive *a, const void *arguments));
