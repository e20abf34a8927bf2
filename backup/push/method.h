/*
 * Decides how an incremental backup finds its changed pages.
 *
 * It uses the server's WAL summaries if they cover the time since the parent. Otherwise it reads that WAL or
 * scans every page, whichever is cheaper or was asked for. Scanning is always correct, so any doubt about the
 * WAL leads to a scan and never to a failure.
 */
#pragma once

#include "backup/format/sentinel.h"
#include "backup/push/choice.h"
#include "backup/push/wal_changes.h"
#include "postgres/control.h"
#include "postgres/session.h"

typedef struct {
    backup_method wanted; /* BACKUP_AUTO, BACKUP_SCAN or BACKUP_WAL */
    const control *cluster;
    const backup_info *parent;
    lsn start;
    wal_changes_job wal;

    /* The outcome. Without a map, it is a scan. */
    page_map *map;
    char *reason;
} method_choice;

/* Settles what can be settled without reading WAL. Only this step uses the session. */
MUST_USE err *method_ask_server(method_choice *choice, session *server);
/* Settles the rest. */
MUST_USE err *method_read_wal(method_choice *choice);
void method_free(method_choice *choice);
