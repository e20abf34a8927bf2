#include "upkeep/setup/quiet_settings.h"

/* A NULL value matches any, where what is written depends on the host or on production's value. */
static const char query[] =
    "SELECT name, setting FROM pg_file_settings JOIN (VALUES "
    "('max_logical_replication_workers', '0'), ('synchronous_standby_names', ''), "
    "('max_worker_processes', '0'), ('shared_preload_libraries', NULL), "
    "('timescaledb.max_background_workers', '0'), ('citus.recover_2pc_interval', '-1'), "
    "('citus.defer_shard_delete_interval', '-1'), ('citus.background_task_queue_interval', '-1'), "
    "('citus.distributed_deadlock_detection_factor', '-1'), "
    "('log_directory', 'log'), ('log_filename', NULL), ('log_destination', 'stderr'), "
    "('shared_buffers', NULL), ('maintenance_work_mem', NULL), ('autovacuum_work_mem', NULL), "
    "('work_mem', NULL), ('wal_buffers', NULL), ('min_dynamic_shared_memory', NULL), ('huge_pages', 'off')"
    ") AS quiet (name, value) USING (name) "
    "WHERE sourcefile LIKE '%/postgresql.auto.conf' AND setting = coalesce(value, setting) "
    /* Workers are stopped in one of two ways, so with no slots the list of libraries is production's. */
    "AND (name <> 'shared_preload_libraries' OR current_setting('max_worker_processes') <> '0') ORDER BY "
    "seqno";

err *quiet_settings_list(session *server, conf_settings *out)
{
    AUTO_ROWS PGresult *rows = NULL;
    TRY(session_query(server, query, NULL, &rows));
    for (int row = 0; row < PQntuples(rows); row++)
        conf_settings_put(out, PQgetvalue(rows, row, 0), PQgetvalue(rows, row, 1));
    return NULL;
}
