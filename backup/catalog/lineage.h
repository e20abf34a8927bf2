/*
 * The archive as one model: timelines as a tree, the WAL present on each, and backups placed on it by LSN.
 * Every choice among backups is made here, never by name order or by an object's time.
 */
#pragma once

#include "backup/catalog/catalog.h"
#include "wal/timelines.h"

#define LATEST_BACKUP "LATEST"

typedef struct {
    archive *archive;
    timeline_tree tree; /* has every timeline that a backup lies on */
    catalog backups;    /* of a branch, also its ancestors' up to the fork */
} lineage;

/* Free `out` after a failure too. */
MUST_USE err *lineage_load(archive *a, timeline_detail detail, lineage *out);
/* The same, with its WAL, for a branch whose parent's model is at hand and outlives it. */
MUST_USE err *lineage_load_branch(archive *a, const lineage *parent, lineage *out);
void lineage_free(lineage *model);

/* Whether recovery from the backup can follow this ancestry. */
bool backup_lies_on(const backup_info *backup, const history *h);
/* The backup on this ancestry with the least WAL to replay among those that end by `until`; NULL if none. */
const backup_info *lineage_newest_backup(const lineage *model, const history *h, lsn until);
/* The newest timeline that recovery from the backup can follow. */
const timeline *lineage_newest_timeline(const lineage *model, const backup_info *backup);
/* The backup with this name, or for LATEST_BACKUP the newest on the newest timeline that has one. */
MUST_USE err *lineage_find_backup(const lineage *model, const char *name, const backup_info **out);
