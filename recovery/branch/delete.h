/* Removing a branch and all that it has stored. */
#pragma once

#include "archive/archive.h"
#include "archive/server_place.h"

typedef struct {
    const char *name;
    bool confirm;    /* otherwise nothing is changed */
    bool force;      /* even if it seems to be in use */
    instant created; /* unless 0, ERR_CONFLICT if the branch of that name was made at another time */
} branch_deletion;

typedef struct {
    size_t objects;
    uint64_t bytes;
} deletion_totals;

/*
 * Refuses a branch that has children. The record goes before the objects, and a rerun removes whatever is
 * left.
 */
MUST_USE err *branch_delete(archive *main, const branch_deletion *request, deletion_totals *out);

/* Its steps, which making, resetting and ending a branch share. `all` are the main archive's branches. */

MUST_USE err *branch_refuse_children(const branch_records *all, const char *name);
/* ERR_CONFLICT if an unfinished directory reads through it, other than the one at `excused`, if not NULL. */
MUST_USE err *branch_refuse_holds(archive *branch, const branch_records *all, const server_place *excused);
MUST_USE err *branch_give_up_holds(archive *branch, const branch_records *all);
/* Takes off the permanent marks that only this one of `all` needs. */
MUST_USE err *branch_release_marks(archive *main, const branch_records *all, const branch_record *deleted);
/* Removes the objects under the branch's prefix. Only for a branch that has no record. */
MUST_USE err *branch_clear_objects(archive *branch);
/* Removes all that its server has stored, and keeps what says how and where that server was made. */
MUST_USE err *branch_clear_history(archive *branch);
