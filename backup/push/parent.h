/*
 * Chooses the backup that an incremental builds on.
 *
 * It is the newest backup in the server's own past, not on a timeline that the server has left behind. A
 * damaged one is passed over for an older one. If the newest cannot serve for another reason, such as a chain
 * at its limit or a changed key, the new backup is a full one.
 */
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
 * `backups` are the archive's own, since a branch builds on no backup that it inherits. Leaves `out` empty,
 * and gives the reason, if the backup must be full. A named parent that cannot serve is an error instead.
 */
MUST_USE err *parent_choose(const catalog *backups, const parent_policy *policy, const parent_needs *needs,
                            chain *out, char **why_full);
