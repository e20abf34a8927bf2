/*
 * The mark that makes `expire` and `delete`, ours and WAL-G's, keep a backup. Only the one in metadata.json
 * counts.
 */
#pragma once

#include "backup/catalog/catalog.h"

bool metadata_is_permanent(const json_t *metadata);
MUST_USE err *backup_is_permanent(archive *a, const char *backup, bool *permanent);
/* A permanent backup that builds on this one, which therefore needs its mark; NULL if there is none. */
MUST_USE err *backup_permanent_descendant(const catalog *backups, const backup_info *backup,
                                          const backup_info **out);
/*
 * Changes this backup alone, and rebuilds a lost or damaged metadata.json from the sentinel.
 * Marking fails with ERR_NOT_FOUND if an expiry came first.
 */
MUST_USE err *backup_set_permanent(archive *a, const char *backup, bool permanent);
