/*
 * Copies the objects of one backup, or mends them in a destination that has the backup already.
 *
 * A backup that is damaged in the source is refused, and never replaces anything. An object in the
 * destination is replaced only if it is cut short, or if it differs and the backup reads back damaged there.
 */
#pragma once

#include "upkeep/copy/objects.h"

typedef struct {
    const copy_pair *pair;
    const catalog *originals, *copies; /* the source's backups, and the same as if the copy held them */
    const backup_info *original;
} folder_job;

typedef enum {
    FOLDER_CHECKED,   /* whole, and every object was checked on its way */
    FOLDER_UNCHECKED, /* whole, but under a key that is not at hand, or resumed from an earlier attempt */
    FOLDER_REFUSED,   /* the source's is damaged, which has been noted as a problem, or has been deleted */
} folder_outcome;

/* For a backup that the copy lacks, under a lease on its name. */
MUST_USE err *folder_copy(const folder_job *job, folder_outcome *out);
/*
 * For one that it has, with the same sentinel. Adds what is missing, reads it back unless it is known to be
 * sound as it stands, and replaces what is damaged.
 */
MUST_USE err *folder_mend(const folder_job *job);
