/* What a restore is asked to do: which server to make, and where its recovery stops. */
#pragma once

#include "recovery/plan/new_server.h"
#include "wal/read/target.h"

typedef struct {
    recovery_target target;
    unsigned timeline;  /* 0 picks one */
    const char *backup; /* NULL picks one */
    bool accept_gap;    /* stop at missing WAL, and give up what follows it */
} recovery_goal;

typedef struct {
    new_server server;
    recovery_goal goal;
    bool dry_run;
} restore_request;

/* ERR_INVALID for what is wrong with it whatever the archive holds. */
MUST_USE err *restore_request_check(const restore_request *request);
