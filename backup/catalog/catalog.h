/* The backups in an archive. A backup exists if and only if its sentinel does. */
#pragma once

#include "archive/findings.h"
#include "backup/format/sentinel.h"

typedef struct {
    char *name;
    instant modified;    /* of the sentinel; for display only, since copying a bucket changes it */
    uint64_t size;       /* of the sentinel */
    json_t *metadata;    /* metadata.json, if asked for */
    const char *storage; /* the name of the archive that has it; NULL for the first */
} listed_backup;
typedef VEC(listed_backup) backup_listing;

/* In WAL-G's order: by `modified`, or with metadata by start time. An absent archive has none. */
MUST_USE err *catalog_list(archive *a, bool with_metadata, backup_listing *out);
void backup_listing_sort(backup_listing *listing);
void backup_listing_free(backup_listing *listing);
#define AUTO_BACKUP_LISTING __attribute__((cleanup(backup_listing_free)))

typedef VEC(backup_info) catalog;

/*
 * By start LSN, with a merged backup after the member it was made from. A backup whose sentinel is damaged is
 * left out with a warning. A united archive has a backup once for each member, the preferred one last.
 */
MUST_USE err *catalog_load(archive *a, catalog *out);
/* The same, and hands over the findings that it has loaded. Free both after a failure too. */
MUST_USE err *catalog_load_with_findings(archive *a, catalog *out, finding_list *found);
/*
 * WAL-G lets a cluster made by initdb or pg_upgrade write beside its predecessor, and their positions cannot
 * be compared. An error if there are backups of both.
 */
MUST_USE err *catalog_check_one_cluster(const catalog *backups);
void catalog_sort(catalog *backups);
void catalog_free(catalog *backups);
#define AUTO_CATALOG __attribute__((cleanup(catalog_free)))

/* NULL if no backup has this name. Of several copies it prefers one whose chain is whole and sound. */
const backup_info *catalog_find(const catalog *backups, const char *name);
/* NULL for a full backup, or if the parent is gone. */
const backup_info *catalog_parent(const catalog *backups, const backup_info *backup);
/* A backup, then its parent, and so on down to a full backup. */
typedef VEC(const backup_info *) backup_chain;
/* ERR_CORRUPT if a member is gone. Free `out` after a failure too. */
MUST_USE err *catalog_chain(const catalog *backups, const backup_info *backup, backup_chain *out);
bool catalog_chain_is_whole(const catalog *backups, const backup_info *backup);
/* The newest member of its chain, itself included, that is known to be damaged; NULL if none is. */
const backup_info *catalog_damaged_member(const catalog *backups, const backup_info *backup);

/* Reads a backup's metadata.json. */
MUST_USE err *catalog_metadata(archive *a, const char *name, json_t **out);
/* ERR_NOT_FOUND if there is none. Free `out` after a failure too. */
MUST_USE err *catalog_get(archive *a, const char *name, backup_info *out);
/* The same, and applies the findings about its own objects. */
MUST_USE err *catalog_get_with_findings(archive *a, const char *name, backup_info *out);
/* Sets the backup's `damage` and the times at which it was last read back. */
void catalog_apply_findings(const finding_list *found, backup_info *backup);
