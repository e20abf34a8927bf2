/* The mark that makes `expire` and `delete`, ours and WAL-G's, keep a backup. It lives in metadata.json
 * alone. */
#pragma once

#include "backup/format/sentinel.h"

bool metadata_is_permanent(const json_t *metadata);
MUST_USE err *backup_is_permanent(archive *a, const char *backup, bool *permanent);
/*
 * Changes this backup alone, and rebuilds a lost or damaged metadata.json from the sentinel.
 * Marking fails with ERR_NOT_FOUND if an expiry came first.
 */
MUST_USE err *backup_set_permanent(archive *a, const char *backup, bool permanent);
