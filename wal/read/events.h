/* The moments in the WAL that people look for as recovery targets. */
#pragma once

#include "wal/read/replay.h"

typedef enum {
    EVENT_RESTORE_POINT,
    EVENT_DROP,
    EVENT_TRUNCATE,
    EVENT_REWRITE, /* VACUUM FULL, some ALTER TABLEs, and dropping and recreating look alike in WAL */
    EVENT_DROP_DATABASE,
    EVENT_DELETE,
    EVENT_UPDATE,
} event_kind;

typedef struct {
    event_kind kind;
    instant time;
    uint32_t xid; /* 0 for a restore point */
    lsn position; /* of the commit record or restore point */
    char name[RESTORE_POINT_NAME_SIZE];
    /* A dropped database has only `database` set. Changed rows come with the most affected relation first. */
    VEC(relation_id) relations;
    uint64_t rows;
    const uint64_t *rows_of; /* each of the relations, if rows were changed; else NULL */
} wal_event;

typedef struct {
    uint64_t min_rows; /* that a transaction must delete or update to be listed */
    /* Called in WAL order. The event is borrowed. */
    err *(*report)(void *context, const wal_event *event);
    void *context;
} event_search;

/* Rows that a transaction changed before `from` are not counted. */
MUST_USE err *events_scan(const wal_path *path, lsn from, lsn until, const event_search *search);
