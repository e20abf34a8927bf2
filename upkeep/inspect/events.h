/* Listing an archive's events in a span of time, with the names that its backups know. */
#pragma once

#include "wal/read/events.h"

typedef struct {
    const wal_event *event;
    timeline_id timeline;
    const char *database; /* NULL if unknown */
    strings tables;       /* those whose names are known */
} named_event;

typedef struct {
    instant from;      /* 0 is a day before `to` or before the last commit, whichever is earlier */
    instant to;        /* 0 is the end */
    unsigned timeline; /* whose ancestry is read; 0 is the cluster's, which a split archive lacks */
    unsigned min_rows;
    void (*report)(void *context, const named_event *event);
    void *context;
} event_listing;

MUST_USE err *events_list(archive *a, const event_listing *request);
