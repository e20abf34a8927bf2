/*
 * The archive as one model: timelines as a tree, the WAL present on each, and backups placed on it by LSN.
 * Every choice among backups is made here, never by name order or by an object's time.
 */
#pragma once

#include "backup/catalog/catalog.h"
#include "wal/timeline/timelines.h"

#define LATEST_BACKUP "LATEST"

typedef struct {
    archive *archive;
    timeline_tree tree; /* has every timeline that a backup lies on */
    catalog backups;    /* of a branch, also its ancestors' up to the fork */
    finding_list found; /* of a branch, also its ancestors' on the WAL that it inherits */
    timeline_detail detail;
} lineage;

/* Free `out` after a failure too. */
MUST_USE err *lineage_load(archive *a, timeline_detail detail, lineage *out);
/* The same, with its WAL, for a branch whose parent's model is at hand and outlives it. */
MUST_USE err *lineage_load_branch(archive *a, const lineage *parent, lineage *out);
void lineage_free(lineage *model);
#define AUTO_LINEAGE __attribute__((cleanup(lineage_free)))

/* Whether the finding is about WAL that recovery would read, and not about WAL that is gone by now. */
bool lineage_has_damaged_wal(const lineage *model, const stored_finding *f);
/* The first such finding in what recovery along this ancestry reads between two positions; NULL if none. */
const stored_finding *lineage_wal_damage(const lineage *model, const history *h, lsn from, lsn until);
/* The known damage to the backup, its chain or the WAL that makes it consistent; NULL if there is none. */
const char *lineage_backup_damage(const lineage *model, const backup_info *backup);

/* Whether recovery from the backup can follow this ancestry. */
bool backup_lies_on(const backup_info *backup, const history *h);
/*
 * The backup on this ancestry with the least WAL to replay among those that end by `until`; NULL if none.
 * One that is known to be damaged is returned only if there is no other.
 */
const backup_info *lineage_newest_backup(const lineage *model, const history *h, lsn until);
/* The cluster's timeline if recovery from the backup can follow it, and otherwise the last that it can. */
MUST_USE err *lineage_timeline_after(const lineage *model, const backup_info *backup, const timeline **out);
/* ERR_NOT_FOUND if there is no backup at all. */
MUST_USE err *lineage_require_backup(const lineage *model);
/*
 * The backup with this name, or for LATEST_BACKUP the newest that leads to the cluster's timeline. That is
 * ERR_CONFLICT while the archive is split.
 */
MUST_USE err *lineage_find_backup(const lineage *model, const char *name, const backup_info **out);
/*
 * The same, but LATEST_BACKUP may be a damaged one. For callers whose clean reading would clear the finding.
 */
MUST_USE err *lineage_find_even_damaged(const lineage *model, const char *name, const backup_info **out);
