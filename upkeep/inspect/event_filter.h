/* Picks the events of some tables or of one database. */
#pragma once

#include "wal/read/event.h"

typedef struct {
    const strings *tables; /* as people type them; none means all */
    const char *database;  /* a name or an OID; NULL means all */

    size_t passed;
    size_t nameless; /* events that were left out for want of a name */
    char *likest;    /* the name in other events that is most like one of those asked for */
    size_t likest_distance;
} event_filter;

bool event_filter_passes(event_filter *filter, const wal_event *event);
/* Warns of what a wrong or unknown name may have hidden, and frees what the filter holds. */
void event_filter_end(event_filter *filter);
