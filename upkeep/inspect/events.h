/* Listing an archive's events in a span of time. */
#pragma once

#include "wal/read/events.h"

typedef struct {
    instant from;         /* 0 is a day before `to` or before the last commit, whichever is earlier */
    instant to;           /* 0 is the end */
    unsigned timeline;    /* whose ancestry is read; 0 is the cluster's, which a split archive lacks */
    unsigned min_rows;    /* 0 for the default */
    bool with_harmless;   /* DDL that only creates or alters is listed too */
    bool is_quick;        /* the WAL between the backup and the span is not read, at the cost of some names */
    strings tables;       /* as people type them; none means all */
    const char *database; /* NULL means all */
    void (*report)(void *context, const wal_event *event, timeline_id timeline);
    void *context;
} event_listing;

MUST_USE err *events_list(archive *a, const event_listing *request);
