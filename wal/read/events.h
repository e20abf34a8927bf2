/* The moments in the WAL that people look for, to undo them or to recover to them. */
#pragma once

#include "wal/read/event.h"

/* Unless the user sets a number, a transaction is listed for this many rows, or for most of a table. */
#define EVENTS_MANY_ROWS 1000

typedef struct {
    instant from, to;   /* the span whose events are reported */
    uint64_t min_rows;  /* that a transaction must delete or update to be listed; 0 for the default */
    bool with_harmless; /* DDL that only creates or alters is listed too */
    /* Called in WAL order. The event is borrowed. */
    err *(*report)(void *context, const wal_event *event);
    void *context;
} event_search;

/* Rows that a transaction changed before `from` are not counted. */
MUST_USE err *events_scan(const wal_path *path, lsn from, lsn until, catalog_source *source,
                          const event_search *search);
