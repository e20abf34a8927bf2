#include "upkeep/setup/quiet_settings.h"

#include "recovery/configure/quiet_config.h"

static const char query[] =
    "SELECT name, setting, current_setting('max_worker_processes') <> '0' "
    "FROM pg_file_settings WHERE sourcefile LIKE '%/postgresql.auto.conf' ORDER BY seqno";

err *quiet_settings_list(session *server, conf_settings *out)
{
    AUTO_ROWS PGresult *rows = NULL;
    TRY(session_query(server, query, NULL, &rows));
    for (int row = 0; row < PQntuples(rows); row++) {
        const char *name = PQgetvalue(rows, row, 0), *value = PQgetvalue(rows, row, 1);
        if (quiet_config_may_have_written(name, value, *PQgetvalue(rows, row, 2) == 't'))
            conf_settings_put(out, name, value);
    }
    return NULL;
}
