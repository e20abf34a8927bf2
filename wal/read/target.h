/* Turning what a user names as a recovery target into the exact record after which replay stops. */
#pragma once

#include "wal/read/replay.h"

typedef enum { TARGET_NONE, TARGET_CONSISTENT, TARGET_TIME, TARGET_LSN, TARGET_XID, TARGET_NAME } target_kind;

typedef struct {
    target_kind kind;
    bool before; /* leave out the commit, record or restore point that it names */
    instant time;
    lsn position;
    uint32_t xid;
    const char *name;
} recovery_target;

/* Such as "just before transaction 812". The caller frees it. */
char *target_describe(const recovery_target *target);

typedef struct {
    bool found;
    lsn last_record; /* the start of the last one replayed */
    lsn end;         /* where replay would go on */
    /* Of a time: the commit or abort that the server must read in order to stop there by itself. Else 0. */
    lsn stopping_record_end;
    /* Of an LSN: it lies in the unused rest of a segment, so another timeline may be the one meant. */
    bool in_unused_space;
    /* The transaction of a DROP DATABASE that this stops ahead of, though commits may follow. Else 0. */
    uint32_t spared_drop;
} stop_point;

/*
 * Searches the unbroken WAL from `from` up to `until`. A time after the last commit is found only if the
 * WAL, or `complete_until`, proves that nothing is missing up to then. Not for the first two kinds.
 */
MUST_USE err *target_find(const wal_path *path, lsn from, lsn until, instant complete_until,
                          const recovery_target *target, stop_point *out);
