/*
 * A fill hold tells retention that an unfinished data directory still reads pages from a backup's chain.
 *
 * Unlike a reader's hold, it keeps no later WAL and never runs out. A thin copy may lie stopped for months,
 * and nothing can prove that its directory is gone: it may have been moved, or its volume may be unmounted,
 * and containers share host names and paths. So only the directory's own commands, or the user, give it up.
 */
#pragma once

#include "archive/archive.h"
#include "archive/server_place.h"

typedef struct {
    uint64_t id;
    char *backup;    /* NULL if the record is damaged, which leaves the rest but `stored_in` unknown too */
    char *home;      /* the branch that has the backup; NULL for the main archive */
    char *branch;    /* the branch through which the directory reads; NULL for the main archive */
    char *stored_in; /* the branch that has the record; NULL for the main archive */
    server_place place;
    bool is_thin;
    instant last_seen; /* by the store's clock */
} fill_hold;
typedef VEC(fill_hold) fill_holds;

/*
 * Holds the chain of `backup`, which is in `home`, for a directory that reads through `a`. Repeating it only
 * renews `last_seen`. ERR_DENIED if the credentials may write in neither archive.
 *
 * To be safe from an expiry, call it before giving up the reader's hold under which the backup was found.
 */
MUST_USE err *fill_hold_put(archive *a, archive *home, const char *backup, uint64_t id,
                            const char *data_directory, bool is_thin);
/* Succeeds if there is none, even with credentials that may not delete. */
MUST_USE err *fill_hold_remove(archive *a, archive *home, uint64_t id);

/*
 * Appends the holds that concern `a`: those on its backups, and those of directories that read through it or
 * through a branch of it. `branches` are all of the main archive's. Free `out` after a failure too.
 */
MUST_USE err *fill_holds_list_among(archive *a, const branch_records *branches, fill_holds *out);
/* The same, reading the branches itself. */
MUST_USE err *fill_holds_list(archive *a, fill_holds *out);
/* Removes one that was listed. `a` is any archive of its family. */
MUST_USE err *fill_hold_give_up(archive *a, const fill_hold *held);

/* As users see and type it. */
label fill_hold_name(uint64_t id);
/* Such as `the thin copy on db1 in "/nvme/pg"`. The caller frees it. */
char *fill_hold_describe(const fill_hold *held);
/* Takes over `e`, and adds the hint that says how this hold ends. */
MUST_USE err *fill_hold_advise(err *e, const fill_hold *held);

void fill_holds_free(fill_holds *holds);
#define AUTO_FILL_HOLDS __attribute__((cleanup(fill_holds_free)))
