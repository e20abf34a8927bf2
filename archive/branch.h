/*
 * A branch is an archive inside another. It holds only the timelines that it started itself; the WAL and
 * backups up to its fork are read from its parent. Its record is what makes it exist.
 */
#pragma once

#include "postgres/history.h"
#include "storage/store.h"

#define BRANCH_FOLDER "wal-c/branches/"

typedef struct {
    char *name;
    char *parent; /* NULL for the main archive */
    /* The parent's ancestry that it continues. No span ends after the fork, and the last ends there. */
    history inherited;
    char *backup;      /* the one it was made from */
    char *backup_home; /* the branch that has it; NULL for the main archive */
    /* The members of that backup's chain that were made permanent only for branches, newest first. */
    strings marked;
    instant created;
} branch_record;
typedef VEC(branch_record) branch_records;

static inline lsn branch_fork(const branch_record *branch)
{
    return VEC_LAST(&branch->inherited)->end;
}

/* Whether `marked` lists this backup, which is kept in the branch `home` (NULL for the main archive). */
bool branch_marks(const branch_record *branch, const char *home, const char *backup);

MUST_USE err *branch_check_name(const char *name);

/* `main` is the main archive's store. Free `out` after a failure too. */
MUST_USE err *branch_record_get(store *main, const char *name, branch_record *out);
/* Appends them in the order of their keys. */
MUST_USE err *branch_records_list(store *main, branch_records *out);
/* ERR_CONFLICT if the name is taken. */
MUST_USE err *branch_record_create(store *main, const branch_record *branch);
/* Only `marked` may change. */
MUST_USE err *branch_record_replace(store *main, const branch_record *branch);
MUST_USE err *branch_record_remove(store *main, const char *name);

void branch_record_free(branch_record *branch);
void branch_records_free(branch_records *branches);
#define AUTO_BRANCH_RECORDS __attribute__((cleanup(branch_records_free)))
