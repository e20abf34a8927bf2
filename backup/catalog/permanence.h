/* The mark that makes WAL-G's `delete` keep a backup. It lives in metadata.json alone. */
#pragma once

#include "wal/archive.h"

MUST_USE err *backup_is_permanent(archive *a, const char *backup, bool *permanent);
MUST_USE err *backup_set_permanent(archive *a, const char *backup, bool permanent);
