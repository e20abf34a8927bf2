#include "postgres/local_server.h"

#include <string.h>
#include <sys/stat.h>

#include "base/file.h"
#include "base/text.h"
#include "postgres/postmaster.h"

/* postmaster.pid has the time at which the process began, and SQL the one after shared memory was set up. */
#define LONGEST_START_SECONDS 600

bool local_server_is_named(const connection_config *config)
{
    return config->host || config->port || session_is_connection_string(config->database) ||
           getenv("PGHOST") || getenv("PGHOSTADDR") || getenv("PGPORT") || getenv("PGSERVICE");
}

err *local_server_open(const char *data_directory, const connection_config *config, session **out)
{
    postmaster running = postmaster_of(data_directory);
    if (running.pid == 0)
        return err_hint(err_new(ERR_INVALID, "no server is running in \"%s\"", data_directory),
                        "start it, or name the directory of the one that runs");
    if (running.started_at == 0 && strchr(data_directory, '\n'))
        return err_hint(err_new(ERR_INVALID, "the newline in the directory's name garbles postmaster.pid"),
                        "rename the directory, or name none and back up through a connection");
    connection_config chosen = *config;
    if (!local_server_is_named(config)) {
        chosen.host = running.host;
        chosen.port = running.port.text;
    }
    return session_open(&chosen, out);
}

static bool is_another_running_directory(const char *ours, const char *theirs)
{
    struct stat a, b;
    return stat(ours, &a) == 0 && stat(theirs, &b) == 0 && (a.st_dev != b.st_dev || a.st_ino != b.st_ino) &&
           postmaster_of(theirs).pid != 0;
}

/* Exact, but only for roles that may read files. */
static err *compare_pid_files(session *server, const char *data_directory, bool *same)
{
    AUTO_FREE char *theirs = NULL;
    AUTO_FREE char *path = path_join(data_directory, "postmaster.pid");
    AUTO_BUF buf ours = {0};
    TRY(session_value(server, "SELECT 1 WHERE has_function_privilege('pg_read_binary_file(text)', 'execute')",
                      NULL, &theirs));
    if (!theirs)
        return NULL;
    TRY(session_value(server, "SELECT encode(pg_read_binary_file('postmaster.pid'), 'hex')", NULL, &theirs));
    TRY(file_read_all(path, &ours));
    AUTO_BUF buf hex = {0};
    text_append_hex(&hex, ours.data, ours.length);
    *same &= text_equal(buf_text(&hex), theirs);
    return NULL;
}

static err *check_same_server(session *server, const char *data_directory, const control *cluster)
{
    AUTO_ROWS PGresult *rows = NULL;
    AUTO_FREE char *their_directory = NULL;
    TRY(session_required_setting(server, "data_directory", &their_directory));
    TRY(session_query(server,
                      "SELECT system_identifier, pg_is_in_recovery(), current_setting('port'), "
                      "floor(extract(epoch FROM pg_postmaster_start_time())) FROM pg_control_system()",
                      NULL, &rows));
    postmaster running = postmaster_of(data_directory);
    int64_t start_delay = strtoll(PQgetvalue(rows, 0, 3), NULL, 10) - running.started_at;
    bool same_cluster = strtoull(PQgetvalue(rows, 0, 0), NULL, 10) == cluster->system_id;
    bool same = same_cluster &&
                text_equal(PQgetvalue(rows, 0, 1), "f") == (cluster->state == CLUSTER_IN_PRODUCTION) &&
                text_equal(PQgetvalue(rows, 0, 2), running.port.text) && start_delay >= -1 &&
                start_delay <= LONGEST_START_SECONDS &&
                !is_another_running_directory(data_directory, their_directory);
    TRY(compare_pid_files(server, data_directory, &same));
    if (same)
        return NULL;
    return err_hint(
        err_new(ERR_INVALID,
                "the directory does not belong to the connected server, which is %s and runs in \"%s\"",
                same_cluster ? "another node of this cluster" : "another cluster", their_directory),
        "the directory's own server has port %s; check -h and -p, or PGHOST and PGPORT", running.port.text);
}

err *local_server_connect(const char *data_directory, const control *cluster, const connection_config *config,
                          session **out)
{
    TRY(local_server_open(data_directory, config, out));
    err *e = check_same_server(*out, data_directory, cluster);
    if (e) {
        session_close(*out);
        *out = NULL;
    }
    return e;
}
