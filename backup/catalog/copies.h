/* The copies of a backup in the members of a united archive (archive/united.h). */
#pragma once

#include "backup/catalog/catalog.h"

/*
 * The catalogs of all members that answer, unsorted, so a backup is there once for each that has it. `found`
 * gets only the damage to WAL that no member has a sound copy of.
 */
MUST_USE err *copies_load(archive *united, catalog *out, finding_list *found);

/* The member of the backup's chain whose objects the error is about; NULL if there is none. */
const backup_info *copies_failed_member(const catalog *backups, const backup_info *backup, const err *e);
/*
 * Takes the failure of reading a backup through its chain. If another member of `a` may do better, it logs
 * that and returns true, and catalogs that are loaded from `a` then lead there.
 */
bool copies_go_on(archive *a, const catalog *backups, const backup_info *backup, const err *e);

/*
 * As `catalog_list`, with a row for each failover storage that has a backup, as WAL-G has it. A mirror adds
 * only the backups that are nowhere else.
 */
MUST_USE err *copies_list(archive *a, bool with_metadata, backup_listing *out);
