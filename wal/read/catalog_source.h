/* A backup, as the place where the catalogs and tables stand before the WAL changes them. */
#pragma once

#include "base/id_map.h"
#include "postgres/heap_rows.h"
#include "postgres/lsn.h"

typedef struct {
    /* Both return false if the backup lacks the file, or has a larger one. Database 0 is the folder "global".
     */
    bool (*read_in_database)(void *context, uint32_t database, const char *name, size_t largest, buf *out);
    bool (*read)(void *context, const char *path, size_t largest, buf *out);
    /* What the backup noted of a file, or for node 0 of a database; NULL if nothing. `kind` is a relkind. */
    const char *(*noted_name)(void *context, uint32_t database, uint32_t node, char *kind);
    void *context;
    /* Of the backup, if all the WAL since its start is read. Otherwise both are UINT64_MAX. */
    lsn start, finish;

    id_map commit_log; /* the files of pg_xact that have been read */
} catalog_source;

typedef enum { FATE_RUNNING, FATE_COMMITTED, FATE_ABORTED } transaction_fate;

/* At the time of the backup. Where that has no commit log, a transaction is taken to have committed. */
transaction_fate catalog_source_fate(catalog_source *source, uint32_t xid);
bool catalog_source_read_catalog(const catalog_source *source, uint32_t database, uint32_t node, buf *pages);
/* False if the table is too large to read, or is not there. */
bool catalog_source_count_rows(catalog_source *source, uint32_t database, uint32_t node, int64_t *rows);
void catalog_source_free(catalog_source *source);
