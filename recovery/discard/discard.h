/* Stopping and removing a copy or a branch's server, and nothing else. */
#pragma once

#include "base/err.h"
#include "base/mem.h"

typedef struct {
    const char *directory;
    bool dry_run;
    bool give_up_wal; /* that was never archived; it overrules no other refusal */
} discard_request;

typedef struct {
    char *directory; /* with links resolved */
    char *branch;    /* NULL unless it is known to be a branch's server */
    bool was_running;
    strings places; /* the tablespace folders and the WAL directory outside it */
} discard_result;

/* Removes nothing until all is proved, and can be repeated if interrupted. Free `out` in any case. */
MUST_USE err *discard(const discard_request *request, discard_result *out);
void discard_result_free(discard_result *result);
