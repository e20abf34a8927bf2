/*
 * A backup while it is being written, by `backup-push` or `merge`.
 *
 * A lease on its name keeps other jobs out of its folder. The sentinel makes it exist, and is written only
 * after checking that the lease is still ours, that the parent is still there, and that the folder holds
 * exactly what we stored. Once a sentinel may exist, the folder is never cleared.
 */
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
    bool is_marked;   /* its folder has the mark of resume.h, perhaps from an earlier attempt */

    lease *lease;
    backup_info *existing; /* the caller's, during `unfinished_claim` */
    bool may_be_complete;  /* its folder must then stay, whatever happens */
} unfinished_backup;

/*
 * Takes the lease on the backup's name, and clears what a failed attempt left in its folder. If a complete
 * backup has that name or, for an incremental, starts in the same segment, `*existing` is set to that backup
 * instead. Free it after a failure too.
 */
MUST_USE err *unfinished_claim(unfinished_backup *u, backup_info *existing);
/* Lets go of a name that turned out to be taken. */
MUST_USE err *unfinished_yield(unfinished_backup *u);
/*
 * Runs `fill`, whose uploads are tasks of `u->group`. Once all is checked to be stored, writes the sentinel.
 */
MUST_USE err *unfinished_write(unfinished_backup *u, task_function fill, void *argument);
/* Removes an unfinished backup unless it can be resumed, even after cancellation, and frees `u`. */
void unfinished_end(unfinished_backup *u);
