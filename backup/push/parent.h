/* Choosing the backup that an incremental builds on. */
#pragma once

#include "backup/chain/chain.h"
#include "postgres/control.h"
#include "postgres/history.h"

/* Bounds the indexes that a restore holds at once, and what the loss of one member costs. */
#define DEFAULT_MAX_STEPS 100

typedef struct {
    unsigned max_steps; /* 0 is the default */
    bool only_full;     /* build on the newest full backup, not on the newest of any kind */
    char *name;         /* of the parent that the user asked for; NULL lets `parent_choose` pick */
} parent_policy;

/* The server, as of the new backup's start. */
typedef struct {
    const control *cluster;
    const history *history;
    lsn start;
} parent_needs;

/*
 * `backups` are the archive's own: a branch builds on none of its parent's. Leaves `out` empty, and gives the
 * reason, if the backup must be full. A named parent that cannot serve is an error instead.
 */
MUST_USE err *parent_choose(const catalog *backups, const parent_policy *policy, const parent_needs *needs,
                            chain *out, char **why_full);
