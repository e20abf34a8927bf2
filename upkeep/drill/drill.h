/* Rehearsing the loss of a node: a restore into scratch space that is started, checked and removed. */
#pragma once

#include "archive/drill_record.h"
#include "recovery/restore/restore.h"
#include "upkeep/health/health.h"

typedef struct {
    restore_request *restore; /* says how far; the drill fills in where and as what */
    bool random_target;
    const char *scratch;
    const strings *checks;
    watched_server production;
} drill_request;

/*
 * Sets `out`, and stores it, whether the drill passes or fails. One that is interrupted, or cannot begin,
 * leaves no record. Takes libpq's variables out of the environment. `findings` gets what a real restore on
 * this host would meet, which fails no drill: it says nothing of the archive, and that restore would name the
 * remedy.
 */
MUST_USE err *drill_run(archive *a, const drill_request *request, plan_announcer announce, drill_record *out,
                        host_findings *findings);
