/* A backup while it is written: the claim on its name, and the steps that make it exist or clear it away. */
#pragma once

#include "archive/lease.h"
#include "backup/chain/chain.h"

typedef struct {
    archive *archive;
    backup_info *backup;
    const chain *builds_on; /* empty if it needs no other backup while it is written */
    backup_index index;
    bool resumes;     /* its writer calls `resume_backup` */
    task_group group; /* while it is written */
    bool is_marked;   /* its folder has the mark of resume.h; after the claim, from an earlier attempt */

    lease *lease;
    backup_info *existing; /* the caller's, during `unfinished_claim` */
    bool may_be_complete;  /* its folder must then stay, whatever happens */
} unfinished_backup;

/*
 * Takes the backup's name and clears what a failed attempt left there. `*existing` gets a name instead if a
 * complete backup has it, or, for an incremental, starts in the same segment. Free it after a failure too.
 */
MUST_USE err *unfinished_claim(unfinished_backup *u, backup_info *existing);
/* Lets go of a name that turned out to be taken. */
MUST_USE err *unfinished_yield(unfinished_backup *u);
/* Runs `fill` for the group. Once all it stored is proven to be there, writes the sentinel. */
MUST_USE err *unfinished_write(unfinished_backup *u, task_function fill, void *argument);
/* Removes an unfinished backup unless it can be resumed, even after cancellation, and frees `u`. */
void unfinished_end(unfinished_backup *u);
