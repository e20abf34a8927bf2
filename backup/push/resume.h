/*
 * Taking over the finished parts of interrupted backups.
 *
 * A backup of several parts marks its folder, and stores each part's index only once the part is whole. The
 * mark goes before the sentinel comes, so a marked folder never is, nor was, a complete backup's.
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
 * clears the folders that it has looked through. Marks this one if the job is worth resuming in its turn.
 */
MUST_USE err *resume_backup(const resume_request *request);
/* Whether a later backup could take something over from this folder. */
MUST_USE err *resume_is_possible(archive *a, const char *backup, bool *possible);
/* Whether this object of a marked folder is `resume_backup`'s to keep or to remove. */
bool resume_looks_at(const char *key);
