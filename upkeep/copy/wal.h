/* Bringing a copy's WAL up to date: segments, history files, tails, and the record of what has expired. */
#pragma once

#include "upkeep/copy/objects.h"
#include "upkeep/copy/scope.h"

typedef struct {
    copy_pair pair;
    content_rules rules;
    const copy_scope *scope; /* NULL takes all */
    bool follows;            /* what has expired in the copy is not brought back */

    pthread_mutex_t lock;                        /* guards the rest, and lets one pass run at a time */
    wal_ranges expired;                          /* in the copy, as of the last whole pass */
    char *recent_after;                          /* the key after which new WAL is expected */
    size_t term_count;                           /* in the source, at the last pass */
    bool has_compared;                           /* a whole pass has ended */
    finding_list found_in_source, found_in_copy; /* as of the last whole pass */
} wal_copier;

/*
 * A `whole` pass copies all WAL that the source has when it is called. Any other lists only from near the
 * object that was stored last. Any thread may call it.
 */
MUST_USE err *wal_copy(wal_copier *c, bool whole);
/* Whether it follows, and the copy's own retention has removed this WAL. */
bool wal_copier_has_expired(wal_copier *c, timeline_id id, lsn position);
void wal_copier_free(wal_copier *c);
