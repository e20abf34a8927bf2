/* PostgreSQL's low-level backup API. The backup lasts as long as the session that started it. */
#pragma once

#include "base/buf.h"
#include "base/clock.h"
#include "postgres/control.h"
#include "postgres/session.h"

/* Times are by the server's clock, like those of its commits. */
typedef struct {
    const char *data_directory;
    bool on_standby;
    lsn start;
    timeline_id timeline;
    instant start_time;

    /* Once stopped. */
    lsn finish;
    timeline_id finish_timeline;
    instant finish_time;
    buf label, tablespace_map;
} backup_mode;

/*
 * Fails unless the checkpoint that starts the backup shows in `data_directory`, which is borrowed. If that is
 * NULL, the server's files are read over SQL.
 */
MUST_USE err *backup_mode_start(session *server, const char *data_directory, bool fast, backup_mode *out);
MUST_USE err *backup_mode_clock(session *server, instant *now);
/* Like `control_read`. */
MUST_USE err *backup_mode_read_control(session *server, const backup_mode *mode, control *out, buf *bytes);
/* Fails if the backup can no longer succeed. */
MUST_USE err *backup_mode_check(session *server, const backup_mode *mode);
/* Does not wait for the archiver. */
MUST_USE err *backup_mode_stop(session *server, backup_mode *mode);
void backup_mode_free(backup_mode *mode);
