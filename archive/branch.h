/*
 * A branch is an archive inside another. It holds only the timelines that it started itself; the WAL and
 * backups up to its fork are read from its parent. Its record is what makes it exist.
 *
 * The record lies beside the branch's folder, where every release looks for it. If its maker may write only
 * inside that folder, it lies there instead, and the branch is called confined.
 */
#pragma once

#include "postgres/history.h"
#include "storage/store.h"

#define BRANCH_FOLDER "wal-c/branches/"
/* A confined branch's record, in its own store. */
#define CONFINED_RECORD_KEY "branch.json"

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
    instant expires; /* from then on `expire` ends it; 0 for never */
    bool has_script; /* no client may see its data as it was before its --after-start script succeeded */
    lsn opens_at;    /* where that was; 0 until then */
    bool is_confined;
} branch_record;
typedef VEC(branch_record) branch_records;

static inline lsn branch_fork(const branch_record *branch)
{
    return VEC_LAST(&branch->inherited)->end;
}

static inline bool branch_is_past_its_time(const branch_record *branch)
{
    return branch->expires != 0 && branch->expires <= clock_now();
}

/* Whether `marked` lists this backup, which is kept in the branch `home` (NULL for the main archive). */
bool branch_marks(const branch_record *branch, const char *home, const char *backup);

MUST_USE err *branch_check_name(const char *name);

/* `main` is the main archive's store. Free `out` after a failure too. */
MUST_USE err *branch_record_get(store *main, const char *name, branch_record *out);
/* Appends them in the order of their keys. */
MUST_USE err *branch_records_list(store *main, branch_records *out);
/* ERR_CONFLICT if the name is taken. Like the next, it writes where `is_confined` says. */
MUST_USE err *branch_record_create(store *main, const branch_record *branch);
/* Only `marked` and `opens_at` may change, unless the branch is begun anew with another `created`. */
MUST_USE err *branch_record_replace(store *main, const branch_record *branch);
MUST_USE err *branch_record_remove(store *main, const branch_record *branch);

void branch_record_free(branch_record *branch);
void branch_records_free(branch_records *branches);
#define AUTO_BRANCH_RECORDS __attribute__((cleanup(branch_records_free)))
