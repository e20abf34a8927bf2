/* What each committed transaction in a stretch of WAL did, to tables and to the catalogs. */
#pragma once

#include "wal/read/catalog_follower.h"
#include "wal/read/replay.h"

/* What a transaction did to one file. */
typedef struct {
    uint32_t xid;
    relation_id file; /* only `database` is set for a database that it drops */
    uint64_t deleted, updated;
    uint64_t repeats; /* changes to the row that it had just written */
    int64_t growth;   /* in rows */
    lsn last_change;  /* the record that last deleted or updated a row */
    row_address last_written;
    row_address farthest; /* the highest block and the highest place of the rows that it changed */
    bool created, drops_database;
} tally;
typedef VEC(tally) tallies;

typedef struct {
    transaction_end end;
    lsn position;
    tallies work; /* one for each file */
    catalog_changes changes;
    catalog_follower *catalogs; /* between `follower_end` and `follower_commit` */
} committed_transaction;

/* Both are called in WAL order. */
typedef struct {
    err *(*commit)(void *context, const committed_transaction *t);
    err *(*restore_point)(void *context, const char *name, instant time, lsn position);
    void *context;
} transaction_visitor;

/* What a transaction did before `from` is not counted. */
MUST_USE err *transactions_scan(const wal_path *path, lsn from, lsn until, catalog_source *source,
                                const transaction_visitor *visitor);
