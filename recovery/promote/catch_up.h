/* Proving, before a standby is promoted, that it has replayed all that the archive holds. */
#pragma once

#include "backup/catalog/windows.h"
#include "postgres/control.h"
#include "recovery/promote/apply_delay.h"
#include "recovery/promote/promote.h"

#define FORCE_HINT "--force promotes anyway, and gives up whatever has not been replayed"

typedef struct {
    archive *archive;
    archive *united; /* with its mirrors, if it has any; `archive` is then this one */
    const promote_request *request;
    promote_result *result;
    session *server;
    control cluster;
    apply_delay delay;
    lineage model;
    timeline_id followed; /* whose WAL it must have; 0 if the archive has none */
} promotion;

/* Waits for replay to reach the end of the loaded model. */
MUST_USE err *catch_up(promotion *p);
/* Archives what the standby has streamed and its primary never archived. */
MUST_USE err *catch_up_archive(promotion *p);
