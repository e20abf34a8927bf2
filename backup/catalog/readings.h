/*
 * Records in the archive's findings whether a backup or WAL read back sound or damaged.
 *
 * Only two things are damage: bytes that are wrong, and an object that is absent while its backup is still
 * listed. A wrong key, a failing store and a concurrent expiry say nothing about the content, and must not be
 * recorded. A reader may lack the right to write, so a failure to record is logged and never fails the job.
 */
#pragma once

#include "backup/catalog/lineage.h"

/*
 * An object whose first bytes are damaged looks like one under another key. These tell the two apart, by
 * whether the keys at hand open the backup's other objects, or the segments on both sides.
 */
bool reading_has_key_for(const backup_info *backup);
bool reading_has_key_for_wal(archive *a, wal_range segment);

/* Records that the backup's own objects are damaged. False, recording nothing, if it has been deleted. */
bool reading_found_damage(const backup_info *backup, const char *problem);
/* All its own objects have read back sound. Clears the damage that was known when it was loaded. */
void reading_found_sound(const backup_info *backup);
/* The WAL that makes it consistent has read back sound. */
void reading_found_sound_wal(const backup_info *backup);

/*
 * Takes the outcome of reading a backup through its chain, and returns it. If the error is about an object of
 * one member (`err_object`), that member is recorded as damaged. If the backup has been deleted meanwhile,
 * the result is an ERR_CONFLICT that says so.
 */
MUST_USE err *reading_blame(const catalog *backups, const backup_info *backup, err *e);

/* These store or clear a finding in the archive that holds the WAL, which may be a branch's ancestor. */
void reading_found_damaged_wal(archive *a, const stored_finding *damage);
void reading_clears_wal(archive *a, const stored_finding *damage);
/* Clears the damage recorded for the WAL that a server has just replayed, from the backup up to `until`. */
void reading_replayed(const lineage *model, const backup_info *backup, const history *h, lsn until);
