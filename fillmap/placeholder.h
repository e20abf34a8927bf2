/*
 * What stands under an unfinished file's true name: a symbolic link that nobody can follow, root included.
 * So a program or a call that knows nothing of the fill gets an error, where a sparse file would give zeros.
 */
#pragma once

#include <errno.h>
#include <string.h>
#include <unistd.h>

#include "base/common.h"

/* It is one name, and longer than a name may be. Other reasons for a link to fail pass for a missing file. */
#define PLACEHOLDER_TARGET                                                                                   \
    "wal-c has not finished restoring this file. Until it has, only the PostgreSQL server of this data "     \
    "directory can read it, through the library of wal-c. Do not remove or replace this link. The command "  \
    "'wal-c fill' with the path of the data directory shows the progress, and returns when all is there"
#define PLACEHOLDER_ERROR ENAMETOOLONG

static inline bool is_placeholder(int directory, const char *path)
{
    char target[sizeof PLACEHOLDER_TARGET];
    return readlinkat(directory, path, target, sizeof target) == sizeof target - 1 &&
           memcmp(target, PLACEHOLDER_TARGET, sizeof target - 1) == 0;
}
