/* One restore while it runs, and the steps that restore.c does not hold itself. Private to this folder. */
#pragma once

#include "recovery/instant/directory.h"
#include "recovery/plan/planning.h"
#include "recovery/restore/files.h"
#include "recovery/restore/named_relations.h"
#include "recovery/restore/preview.h"
#include "recovery/restore/restore.h"

typedef struct {
    new_server *server; /* the request's, but for `data`, which is what the backup allows */
    restore_result *result;
    planning planned;
    file_restore files;
    recovery_setup setup; /* its archive is the source, or the new branch of it */
    host_fit fit;
    restore_preview preview;
    char *programs;            /* NULL unless we start the server */
    fill_directory unfinished; /* open while we start a server that needs a filler */
    bool is_written;           /* the backup has been read */
    bool made_slot;
    named_relations named; /* by the first WAL, if the server starts on unfinished files */
} restore_run;

/* Plans, checks the place, the host and the upstream, and puts the plan into the result. Changes nothing. */
MUST_USE err *restore_prepare(restore_run *run);
/* A task on a restore_run that sets the result's ending. A failure is only logged. */
MUST_USE err *restore_find_last_commit(void *run);
/* Starts the complete directory, waits for its recovery, and checks that no commit was left out. */
MUST_USE err *restore_start(restore_run *run);
