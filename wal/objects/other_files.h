/*
 * Files that PostgreSQL never archives, which WAL-G's wal-push and wal-fetch take all the same. They lie
 * among the WAL under their own names. Nothing checks their content, and no retention rule removes them.
 */
#pragma once

#include "archive/archive.h"

/* Whether the path is that of no file of PostgreSQL's. */
bool wal_file_is_other(const char *path);
/* Never for a recovery, which a mistake in restore_command would then end early. */
bool other_file_is_asked_for(const char *name, const char *destination);
/* Never overwrites: equal content is success, and other content is ERR_CONFLICT. */
MUST_USE err *other_file_push(const archive_config *config, const char *path);
MUST_USE err *other_file_fetch(const archive_config *config, const char *name, const char *destination,
                               bool *found);
