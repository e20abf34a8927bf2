#include "upkeep/health/server_view.h"

#include "base/log.h"
#include "base/text.h"
#include "postgres/local_server.h"
#include "postgres/postmaster.h"
#include "postgres/versions.h"
#include "upkeep/setup/probe.h"
#include "wal/objects/role.h"

#define POSITION_SQL                                                                                         \
    "(CASE WHEN pg_is_in_recovery() THEN pg_last_wal_replay_lsn() ELSE pg_current_wal_flush_lsn() END)"

bool watched_server_is_named(const watched_server *server)
{
    return server->server || server->data_directory || local_server_is_named(&server->connection);
}

/* The second connection goes to the address that the first reached, so that both see one server. */
static err *connect_to_named(const watched_server *server, server_view *view)
{
    postmaster running = server->data_directory ? postmaster_of(server->data_directory) : (postmaster){0};
    if (running.pid == 0 && !local_server_is_named(&server->connection))
        return err_new(ERR_TRANSIENT, "none is running in \"%s\"", server->data_directory);
    connection_config config = local_server_address(&running, &server->connection);
    config.wants_primary |= session_names_several_hosts(&config);
    view->owns_sql = true;
    err *refusal = replication_open(&config, &view->walsender);
    err *e = !refusal ? session_open_beside(replication_session(view->walsender), NULL, &view->sql)
             : server->data_directory ? local_server_log_in(server->data_directory, &config, &view->sql)
                                      : session_open(&config, &view->sql);
    if (refusal && e)
        return err_is(e, ERR_INVALID) || server->data_directory ? err_first(e, refusal)
                                                                : err_first(refusal, e);
    log_and_free(LOG_DEBUG, err_first(refusal, e));
    return NULL;
}

static err *identify_by_replication(server_view *view)
{
    AUTO_BUF buf text = {0};
    AUTO_FREE char *read_only = NULL;
    TRY(replication_identify(view->walsender, &view->identity));
    if (view->identity.timeline > 1)
        TRY(replication_history(view->walsender, view->identity.timeline, &text));
    TRY(history_parse(view->identity.timeline, &text, &view->history));
    if (view->sql)
        return session_in_recovery(view->sql, &view->is_standby);
    /* PostgreSQL 13 has nothing better. A primary that is read-only by default passes for a standby. */
    bool knows_standby =
        version_has(session_version(replication_session(view->walsender)), PG_HAS_IN_HOT_STANDBY);
    TRY(replication_show(view->walsender, knows_standby ? "in_hot_standby" : "transaction_read_only",
                         &read_only));
    view->is_standby = text_equal(read_only, "on");
    return NULL;
}

static err *identify_by_sql(server_view *view)
{
    cluster_identity cluster;
    AUTO_FREE char *timeline = NULL;
    TRY(setup_identify(view->sql, &cluster));
    TRY(session_in_recovery(view->sql, &view->is_standby));
    TRY(session_value(view->sql,
                      view->is_standby ? "SELECT to_hex(timeline_id) FROM pg_control_checkpoint()"
                                       : "SELECT left(pg_walfile_name(pg_current_wal_insert_lsn()), 8)",
                      NULL, &timeline));
    view->identity = (server_identity){.system_id = cluster.system_id,
                                       .timeline = (timeline_id)strtoul(timeline ? timeline : "", NULL, 16),
                                       .segment_size = cluster.segment_size};
    return server_view_position(view, &view->identity.flushed);
}

static err *ask_archiver(server_view *view)
{
    AUTO_ROWS PGresult *rows = NULL;
    TRY(session_query(
        view->sql,
        "SELECT last_archived_wal, "
        "CASE WHEN last_failed_time > greatest(last_archived_time, started) THEN last_failed_wal END, "
        "extract(epoch FROM clock_timestamp() - greatest(last_archived_time, started)), "
        "(SELECT setting FROM pg_settings WHERE name = 'archive_timeout' "
        "AND current_setting('archive_mode') <> 'off') "
        "FROM pg_stat_archiver, pg_postmaster_start_time() AS started",
        NULL, &rows));
    if (PQntuples(rows) == 1)
        view->archiver =
            (archiver_view){label_of("%s", PQgetvalue(rows, 0, 0)), label_of("%s", PQgetvalue(rows, 0, 1)),
                            strtod(PQgetvalue(rows, 0, 2), NULL), strtod(PQgetvalue(rows, 0, 3), NULL)};
    return NULL;
}

err *server_view_open(const watched_server *server, const char *slot, server_view *out)
{
    *out = (server_view){.sql = server->server};
    if (out->sql)
        log_and_free(LOG_DEBUG, replication_open_beside(out->sql, &out->walsender));
    else
        TRY(connect_to_named(server, out));
    TRY(out->walsender ? identify_by_replication(out) : identify_by_sql(out));
    if (!out->sql)
        return NULL;
    TRY(ask_archiver(out));
    return server_view_slots(out, slot, &out->slots);
}

void server_view_free(server_view *view)
{
    replication_close(view->walsender);
    if (view->owns_sql)
        session_close(view->sql);
    history_free(&view->history);
    VEC_FREE(&view->slots);
}

err *server_view_role(const server_view *view, char **role)
{
    return view->sql ? session_value(view->sql, "SELECT current_setting($1, true)", ROLE_SETTING, role)
                     : err_ignore(ERR_NOT_FOUND, replication_show(view->walsender, ROLE_SETTING, role));
}

err *server_view_position(const server_view *view, lsn *flushed)
{
    AUTO_FREE char *text = NULL;
    server_identity now;
    if (view->sql) {
        TRY(session_value(view->sql, "SELECT " POSITION_SQL, NULL, &text));
        return parse_lsn(text ? text : "", flushed);
    }
    TRY(replication_identify(view->walsender, &now));
    *flushed = now.flushed;
    return NULL;
}

err *server_view_slots(const server_view *view, const char *slot, slot_views *out)
{
    AUTO_ROWS PGresult *rows = NULL;
    TRY(session_query(view->sql,
                      "SELECT slot_name, active, coalesce(restart_lsn, '0/0'), " POSITION_SQL
                      " - restart_lsn > pg_size_bytes(current_setting('max_wal_size')) "
                      "FROM pg_replication_slots LEFT JOIN pg_stat_replication ON pid = active_pid "
                      "WHERE slot_type = 'physical' AND NOT temporary AND (slot_name::text IN ($1, 'walg') "
                      "OR slot_name ~ '^wal_c(_|$)' OR application_name = 'wal_c') ORDER BY 1",
                      slot ? slot : "", &rows));
    for (int i = 0; i < PQntuples(rows); i++) {
        slot_view found = {label_of("%s", PQgetvalue(rows, i, 0)), *PQgetvalue(rows, i, 1) == 't',
                           .is_bloated = *PQgetvalue(rows, i, 3) == 't'};
        TRY(parse_lsn(PQgetvalue(rows, i, 2), &found.restart));
        VEC_PUSH(out, found);
    }
    return NULL;
}

bool server_view_has_ready(const server_view *view, const char *name)
{
    AUTO_FREE char *found = NULL;
    if (view->sql)
        log_and_free(LOG_DEBUG,
                     session_value(view->sql,
                                   "SELECT 1 FROM pg_ls_archive_statusdir() WHERE name = $1 || '.ready'",
                                   name, &found));
    return found != NULL;
}
