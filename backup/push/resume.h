/*
 * Lets a backup keep the finished parts of interrupted ones.
 *
 * - A backup of several parts puts a mark (RESUME_OBJECT) into its folder, and stores each part's index only
 *   once the part is whole. So in a marked folder, a part that has an index is finished.
 * - The mark is removed before the sentinel is written, so a marked folder never is, nor was, a complete
 *   backup's, and may be cleared.
 * - A part is kept only if every page in it still equals the server's (part_match.h).
 * - Another backup's folder is changed only under the lease on its name.
 */
#pragma once

#include "archive/lease.h"
#include "backup/push/packer.h"

/* Appends the names of the folders that have no sentinel. */
MUST_USE err *resume_list_unfinished(archive *a, strings *names);

typedef struct {
    packer_job *job;    /* gains the parts, and for a full backup their seed */
    const lease *claim; /* on its name */
    source *files;
    const change_list *changes; /* NULL for a full backup */
    const strings *unfinished;
    bool own_folder_is_marked; /* by an earlier attempt with the same name */
    bool starts_afresh;        /* take nothing over */
} resume_request;

/*
 * Moves each part that still equals the files into this backup's folder, flags its entries as resumed, and
 * clears the folders that it took them from. Marks this backup's folder if it is large enough to be worth
 * resuming.
 */
MUST_USE err *resume_backup(const resume_request *request);
/* Whether a later backup could take something over from this folder. */
MUST_USE err *resume_is_possible(archive *a, const char *backup, bool *possible);
/* Whether this object of a marked folder is `resume_backup`'s to keep or to remove. */
bool resume_looks_at(const char *key);
