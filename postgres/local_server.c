#include "postgres/local_server.h"

#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/file.h"
#include "base/log.h"
#include "base/process.h"
#include "base/text.h"
#include "postgres/catalog_files.h"
#include "postgres/postmaster.h"

/* postmaster.pid has the time at which the process began, and SQL the one after shared memory was set up. */
#define LONGEST_START_SECONDS 600

bool local_server_is_named(const connection_config *config)
{
    return config->host || config->port || session_is_connection_string(config->database) ||
           getenv("PGHOST") || getenv("PGHOSTADDR") || getenv("PGPORT") || getenv("PGSERVICE");
}

static bool has_socket(const char *directory, const postmaster *running)
{
    return *directory == '/' && dir_has(directory, label_of(".s.PGSQL.%s", running->port.text).text);
}

connection_config local_server_address(const postmaster *running, const connection_config *config)
{
    static const char *const loopback[] = {"localhost", "127.0.0.1", "::1", NULL};
    const char *host = config->host ? config->host : getenv("PGHOST");
    const char *port = config->port ? config->port : getenv("PGPORT");
    bool is_socket = !host || !*host || (*host == '/' && !strchr(host, ','));
    connection_config chosen = *config;
    if (running->pid == 0 || session_is_connection_string(config->database) || getenv("PGHOSTADDR") ||
        getenv("PGSERVICE") || !(is_socket || text_among(host, loopback)) ||
        (port && *port && !text_equal(port, running->port.text)))
        return chosen;
    chosen.port = running->port.text;
    bool is_elsewhere =
        is_socket && !(host && has_socket(host, running)) && has_socket(running->host, running);
    if (is_elsewhere || !local_server_is_named(config))
        chosen.host = running->host;
    return chosen;
}

/* Takes over `refusal`, and replaces its hint with one that names the directory's owner and superuser. */
static err *advise_login(err *refusal, const char *data_directory, const strings *superusers)
{
    struct stat status;
    if (superusers->count == 0 || stat(data_directory, &status) != 0)
        return refusal;
    err *e = err_first(err_new(ERR_TRANSIENT, "%s", err_message(refusal)), refusal);
    AUTO_FREE char *owner = process_user_name(status.st_uid);
    AUTO_FREE char *as_owner = str_format("run this as the server's user (sudo -u %s wal-c ...), or ", owner);
    return err_hint(e,
                    "%sname a role that pg_hba.conf lets in with -U, and put its password in ~/.pgpass; the "
                    "cluster's superuser is \"%s\", and -h, -p and -d name the server and a database",
                    status.st_uid == geteuid() ? "" : as_owner, superusers->items[0]);
}

err *local_server_log_in(const char *data_directory, const connection_config *config, session **out)
{
    err *e = session_open(config, out);
    if (!err_is(e, ERR_TRANSIENT))
        return e;
    AUTO_STRINGS strings superusers = {0};
    catalog_files_superusers(data_directory, &superusers);
    /* An address that the user gave may be another server's. */
    postmaster running = postmaster_of(data_directory);
    const char *host = config->host ? config->host : getenv("PGHOST");
    if (!text_equal(host, running.host))
        return e;
    connection_config as_superuser = *config;
    for (size_t i = 0; i < superusers.count && !session_names_user(config); i++) {
        as_superuser.user = superusers.items[i];
        err *again = session_open(&as_superuser, out);
        if (!again) {
            log_and_free(LOG_DEBUG, err_wrap(e, "logged in as \"%s\" instead", as_superuser.user));
            return NULL;
        }
        err_free(again);
    }
    return advise_login(e, data_directory, &superusers);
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
    connection_config chosen = local_server_address(&running, config);
    return local_server_log_in(data_directory, &chosen, out);
}

static bool is_another_running_directory(const char *ours, const char *theirs)
{
    return !path_is_same(ours, theirs) && postmaster_of(theirs).pid != 0;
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

/* Closes the session if its check has failed, and passes the error on. */
static err *close_on_failure(session **s, err *e)
{
    if (e) {
        session_close(*s);
        *s = NULL;
    }
    return e;
}

err *local_server_connect(const char *data_directory, const control *cluster, const connection_config *config,
                          session **out)
{
    TRY(local_server_open(data_directory, config, out));
    return close_on_failure(out, check_same_server(*out, data_directory, cluster));
}

static err *enter_as(const char *data_directory, connection_config config, session **out)
{
    postmaster running = postmaster_of(data_directory);
    control cluster;
    config.host = running.host;
    config.port = running.port.text;
    TRY(session_open(&config, out));
    err *e = control_read(data_directory, &cluster, NULL);
    if (!e)
        e = check_same_server(*out, data_directory, &cluster);
    /*
     * A role that may not run the check is accepted if nothing could have overridden the address that we
     * gave.
     */
    if (!getenv("PGHOSTADDR") && !getenv("PGSERVICE") && !session_is_connection_string(config.database))
        e = err_ignore(ERR_DENIED, e);
    return close_on_failure(out, e);
}

err *local_server_enter(const char *data_directory, const connection_config *wanted,
                        const char *spare_database, session **out)
{
    const char *databases[] = {"postgres", "template1", spare_database};
    AUTO_STRINGS strings users = {0};
    err *e = enter_as(data_directory, *wanted, out);
    if (!e || err_is(e, ERR_CANCELLED))
        return e;
    catalog_files_superusers(data_directory, &users);
    /* After the superusers, the wanted role is tried in these databases too. */
    for (size_t user = 0; user <= users.count; user++) {
        for (size_t i = 0; i < COUNT_OF(databases) && databases[i]; i++) {
            const char *name = user < users.count ? users.items[user] : wanted->user;
            err *again = enter_as(data_directory, (connection_config){databases[i], .user = name}, out);
            if (!again || err_is(again, ERR_CANCELLED)) {
                err_free(e);
                return again;
            }
            err_free(again);
        }
    }
    return e;
}
