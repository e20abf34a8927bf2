/* Follows a cluster's catalogs from a backup through the WAL, without a server. */
#pragma once

#include "wal/read/known_database.h"

/* What a transaction did to one object's row. An object that it made and removed again has neither flag. */
typedef struct {
    uint32_t database;
    lsn position; /* 0 for a row that the backup showed to be uncommitted */
    bool existed, exists;
    catalog_row before, after; /* the first and the last version; the same if there was only one */
    lsn last_position;         /* of the last version; 0 if there was only one */
} catalog_change;
typedef VEC(catalog_change) catalog_changes;

/* All zeros but `source` is empty. */
typedef struct {
    catalog_source *source;
    int server_version; /* set it before anything else is called */
    id_map databases;   /* of known_database */
    id_map uncommitted; /* of catalog_changes, by xid */
    id_map aborted;     /* the xids whose changes were thrown away */
    /* The catalogs' files that VACUUM FULL has numbered anew, by database and node, and in order of notice.
     */
    id_map moved_catalogs;
    VEC(uint64_t) noticed;
} catalog_follower;

/* Reads the database's catalogs from the backup at first use. */
known_database *follower_database(catalog_follower *f, uint32_t oid);
/* 0 unless the file is known to be a catalog that is read. Any thread may ask while nothing else is called.
 */
system_catalog follower_catalog_of(const catalog_follower *f, relation_id file);
/* The same goes for this. `contents` may be NULL for a record that can have no page of a table. */
bool follower_needs(const catalog_follower *f, const wal_record *record, const record_contents *contents);
/* Takes each record that it needs, in order. */
void follower_apply(catalog_follower *f, const wal_record *record);

/*
 * Ends a transaction and its subtransactions. If it committed, `out` gets one change for each object, sorted
 * by catalog and key, and the databases hold both what it found and what it made, each as it was first.
 */
void follower_end(catalog_follower *f, const transaction_end *ended, catalog_changes *out);
/* Then this brings the databases to their state after the commit. */
void follower_commit(catalog_follower *f, const transaction_end *ended, const catalog_changes *changes);
/* NULL if the transaction left this row alone. */
const catalog_change *catalog_changes_find(const catalog_changes *changes, system_catalog catalog,
                                           uint32_t oid);
void follower_drop_database(catalog_follower *f, uint32_t oid);
void follower_free(catalog_follower *f);
