/*
 * The part of a restore that reads the archive and decides, without writing anything: which backup and WAL
 * to use, which side of a fork to take, and whether the server may become the archive's writer.
 */
#pragma once

#include "postgres/limits.h"
#include "recovery/plan/plan.h"
#include "wal/writer/claim.h"

typedef struct {
    archive *source;
    const restore_request *request;

    lineage model;
    succession cluster;
    recovery_plan plan;
    char *left_out; /* the names of the archives that have not answered; NULL if all have */
    claim claim;    /* empty unless the server contends; nobody has been asked yet */
} planning;

/* Fills in all that follows `source` and `request`. Free `p` after a failure too. */
MUST_USE err *planning_run(planning *p);
/* Whether recovery must be held to the planned timeline. Warns if the user has not asked for that. */
bool planning_holds_timeline(const planning *p);
/* Checks the primary that a standby is to follow, if any, and raises `limits` to that server's. */
MUST_USE err *planning_check_upstream(const planning *p, server_limits *limits);
void planning_free(planning *p);
