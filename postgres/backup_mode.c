#include "postgres/backup_mode.h"

#include <string.h>

#include "base/mem.h"
#include "base/text.h"
#include "postgres/server_files.h"
#include "postgres/versions.h"

#define CLOCK_SQL "(extract(epoch FROM clock_timestamp()) * 1000000)::bigint"

static bool has_new_names(const session *server)
{
    return version_has(session_version(server), PG_HAS_BACKUP_START);
}

static err *with_grant_hint(err *e, const session *server)
{
    if (!err_is(e, ERR_DENIED))
        return e;
    return err_hint(e, "connect as a superuser, or GRANT EXECUTE ON FUNCTION %s TO the role",
                    has_new_names(server)
                        ? "pg_backup_start(text, boolean), pg_backup_stop(boolean)"
                        : "pg_start_backup(text, boolean, boolean), pg_stop_backup(boolean, boolean)");
}

err *backup_mode_clock(session *server, instant *now)
{
    AUTO_FREE char *text = NULL;
    TRY(session_value(server, "SELECT " CLOCK_SQL, NULL, &text));
    *now = strtoll(text, NULL, 10);
    return NULL;
}

err *backup_mode_read_control(session *server, const backup_mode *mode, control *out, buf *bytes)
{
    return mode->data_directory ? control_read(mode->data_directory, out, bytes)
                                : server_files_read_control(server, out, bytes);
}

/* The label, which is only given out at the end, confirms it. */
static err *find_start_timeline(session *server, backup_mode *mode)
{
    control cluster;
    TRY(backup_mode_read_control(server, mode, &cluster, NULL));
    if (cluster.checkpoint < mode->start)
        return err_hint(err_new(ERR_INVALID, "the server's new checkpoint does not show in this directory"),
                        "it is a copy of the server's data directory; name the one that the server runs in");
    mode->timeline = cluster.timeline;
    return NULL;
}

err *backup_mode_start(session *server, const char *data_directory, bool fast, backup_mode *out)
{
    backup_mode_free(out);
    *out = (backup_mode){.data_directory = data_directory};
    AUTO_ROWS PGresult *rows = NULL;
    AUTO_FREE char *sql = str_format("SELECT " CLOCK_SQL ", pg_is_in_recovery(), %s",
                                     has_new_names(server) ? "pg_backup_start('wal-c', $1)"
                                                           : "pg_start_backup('wal-c', $1, false)");
    TRY(err_wrap(with_grant_hint(session_query(server, sql, fast ? "t" : "f", &rows), server),
                 "start the backup"));
    out->start_time = strtoll(PQgetvalue(rows, 0, 0), NULL, 10);
    out->on_standby = text_equal(PQgetvalue(rows, 0, 1), "t");
    TRY(parse_lsn(PQgetvalue(rows, 0, 2), &out->start));
    return find_start_timeline(server, out);
}

err *backup_mode_check(session *server, const backup_mode *mode)
{
    bool in_recovery = false;
    TRY(err_hint(err_wrap(session_in_recovery(server, &in_recovery), "the server ended the backup's session"),
                 "it was restarted, or the session was terminated; take the backup again"));
    if (in_recovery == mode->on_standby)
        return NULL;
    return err_hint(err_new(ERR_TRANSIENT, "the standby was promoted during the backup"),
                    "take the backup again");
}

static err *check_label(const backup_mode *mode)
{
    const char *line = strstr(buf_text(&mode->label), "\nSTART TIMELINE: ");
    if (line && strtoul(strchr(line, ':') + 1, NULL, 10) == mode->timeline)
        return NULL;
    return err_hint(err_new(ERR_TRANSIENT, "the server changed its timeline just as the backup started"),
                    "take the backup again");
}

/* A standby's backup ends where its replay has got to, which may be on a later timeline. */
static err *find_standby_finish(session *server, backup_mode *mode)
{
    control cluster;
    TRY(backup_mode_read_control(server, mode, &cluster, NULL));
    if (cluster.min_recovery_timeline > mode->timeline) {
        mode->finish_timeline = cluster.min_recovery_timeline;
        mode->finish = MAX(mode->finish, cluster.min_recovery_point);
    }
    /* Recovery starts by reading the checkpoint record, so the backup needs WAL that far at least. */
    const char *line = strstr(buf_text(&mode->label), "\nCHECKPOINT LOCATION: ");
    const char *value = line ? strchr(line, ':') + 2 : "";
    AUTO_FREE char *position = str_copy_n(value, strcspn(value, "\n"));
    lsn checkpoint = 0;
    TRY(parse_lsn(position, &checkpoint));
    mode->finish = MAX(mode->finish, checkpoint + 1);
    return NULL;
}

err *backup_mode_stop(session *server, backup_mode *mode)
{
    AUTO_ROWS PGresult *rows = NULL;
    AUTO_FREE char *sql =
        str_format("SELECT lsn, labelfile, spcmapfile, " CLOCK_SQL " FROM %s",
                   has_new_names(server) ? "pg_backup_stop(false)" : "pg_stop_backup(false, false)");
    TRY(err_wrap(with_grant_hint(session_query(server, sql, NULL, &rows), server), "stop the backup"));
    TRY(parse_lsn(PQgetvalue(rows, 0, 0), &mode->finish));
    buf_puts(&mode->label, PQgetvalue(rows, 0, 1));
    buf_puts(&mode->tablespace_map, PQgetvalue(rows, 0, 2));
    mode->finish_time = strtoll(PQgetvalue(rows, 0, 3), NULL, 10);
    mode->finish_timeline = mode->timeline;
    TRY(check_label(mode));
    return mode->on_standby ? find_standby_finish(server, mode) : NULL;
}

void backup_mode_free(backup_mode *mode)
{
    buf_free(&mode->label);
    buf_free(&mode->tablespace_map);
}
