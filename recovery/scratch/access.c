/*
 * Nobody tells us the server's roles, so we find a superuser in its files. Its databases and roles may impose
 * timeouts, a read-only mode or another role, and only options that are given on connecting outrank those.
 */
#include "recovery/scratch/access.h"

#include <string.h>
#include <unistd.h>

#include "base/file.h"
#include "base/process.h"
#include "base/text.h"
#include "postgres/catalog_files.h"
#include "postgres/local_server.h"
#include "postgres/server.h"
#include "postgres/versions.h"

#define LIST_ROLLBACKS                                                                                       \
    "SELECT format('ROLLBACK PREPARED %L', gid) FROM pg_prepared_xacts WHERE database = current_database()"

void way_in_forget_variables(void)
{
    AUTO_STRINGS strings names = {0};
    for (char **assignment = environ; *assignment; assignment++)
        strings_add(&names, str_copy_n(*assignment, strcspn(*assignment, "=")));
    VEC_EACH (name, &names)
        if (session_reads_variable(*name))
            unsetenv(*name);
}

static char *unrestricting_options(int version)
{
    return str_format("-c role=none -c default_transaction_read_only=off -c statement_timeout=0 "
                      "-c lock_timeout=0 -c idle_in_transaction_session_timeout=0%s%s%s",
                      version_has(version, PG_HAS_IDLE_SESSION_TIMEOUT) ? " -c idle_session_timeout=0" : "",
                      version_has(version, PG_HAS_TRANSACTION_TIMEOUT) ? " -c transaction_timeout=0" : "",
                      version_has(version, PG_HAS_EVENT_TRIGGERS_SETTING) ? " -c event_triggers=off" : "");
}

static char *value_in(const connection_config *config, const char *keyword)
{
    return session_is_connection_string(config->database) ? session_string_value(config->database, keyword)
                                                          : NULL;
}

char *way_in_database_of(const connection_config *config)
{
    return session_is_connection_string(config->database) ? value_in(config, "dbname")
                                                          : str_copy(config->database);
}

static err *learn_from(session *first, const char *programs, way_in *out)
{
    bool in_recovery = false;
    out->options = unrestricting_options(session_version(first));
    out->any_database = str_copy(PQdb(session_connection(first)));
    TRY(server_find_programs(session_version(first) / 10000, programs, &out->programs));
    TRY(session_in_recovery(first, &in_recovery));
    out->is_writable = !in_recovery;
    TRY(session_value(first, "SELECT rolname FROM pg_roles WHERE rolsuper AND rolcanlogin ORDER BY oid", NULL,
                      &out->superuser));
    return out->superuser ? NULL : err_new(ERR_INVALID, "the cluster has no superuser that can log in");
}

err *way_in_find(const char *data_directory, const connection_config *hint, const char *programs, way_in *out)
{
    *out = (way_in){postmaster_of(data_directory)};
    AUTO_FREE char *user = hint->user ? str_copy(hint->user) : value_in(hint, "user");
    AUTO_FREE char *database = way_in_database_of(hint);
    AUTO_STRINGS strings known = {0};
    session *first = NULL;
    catalog_files_superusers(data_directory, &known);
    /* Callers write, so we rely on `local_server_enter` to prove that the server is the copy. */
    TRY(local_server_enter(data_directory,
                           &(connection_config){.user = known.count > 0 ? known.items[0] : user}, database,
                           &first));
    err *e = learn_from(first, programs, out);
    session_close(first);
    return e;
}

static void append_keyword(buf *string, const char *keyword, const char *value)
{
    buf_printf(string, "%s='", keyword);
    for (; *value; value++) {
        if (*value == '\'' || *value == '\\')
            buf_putc(string, '\\');
        buf_putc(string, *value);
    }
    buf_puts(string, "' ");
}

static err *log_in(const way_in *way, const char *database, session **out)
{
    AUTO_BUF buf string = {0};
    append_keyword(&string, "dbname", database);
    append_keyword(&string, "options", way->options);
    return session_open(
        &(connection_config){string.data, way->server.host, way->server.port.text, way->superuser}, out);
}

static err *open_database(const way_in *way, session *other, const char *database)
{
    AUTO_FREE char *statement = NULL;
    AUTO_FREE char *existing = NULL;
    TRY(session_value(
        other,
        "SELECT CASE WHEN datallowconn THEN '' ELSE format('ALTER DATABASE %I ALLOW_CONNECTIONS true', "
        "datname) END FROM pg_database WHERE datname::text = $1 AND datconnlimit <> -2",
        database, &statement));
    if (statement)
        return *statement && way->is_writable ? session_query(other, statement, NULL, NULL) : NULL;
    TRY(session_value(other,
                      "SELECT string_agg(quote_ident(datname), ', ' ORDER BY datname) FROM pg_database "
                      "WHERE NOT datistemplate",
                      NULL, &existing));
    return err_hint(err_new(ERR_NOT_FOUND, "there is no database \"%s\" at that point", database),
                    "the databases at that point are: %s", existing ? existing : "only templates");
}

/* libpq gives no code for a refusal, so we ask from another database whether this one is closed or absent. */
static err *log_in_after_refusal(const way_in *way, const char *database, session **out)
{
    session *other = NULL;
    TRY(log_in(way, way->any_database, &other));
    err *e = open_database(way, other, database);
    session_close(other);
    return e ? e : log_in(way, database, out);
}

static err *roll_back_prepared(session *s)
{
    AUTO_ROWS PGresult *statements = NULL;
    TRY(session_query(s, LIST_ROLLBACKS, NULL, &statements));
    for (int i = 0; i < PQntuples(statements); i++)
        TRY(session_query(s, PQgetvalue(statements, i, 0), NULL, NULL));
    return NULL;
}

err *way_in_connect(const way_in *way, const char *database, session **out)
{
    session *opened = NULL;
    err *e = log_in(way, database ? database : way->any_database, &opened);
    if (database && err_is(e, ERR_TRANSIENT)) {
        err_free(e);
        e = log_in_after_refusal(way, database, &opened);
    }
    if (!e && way->is_writable)
        e = roll_back_prepared(opened);
    if (e)
        session_close(opened);
    else
        *out = opened;
    return e;
}

/* The database goes as a variable, which libpq never takes for a connection string. */
static void list_environment(const way_in *way, const char *database, strings *environment)
{
    strings_add(environment, str_format("PGHOST=%s", way->server.host));
    strings_add(environment, str_format("PGPORT=%s", way->server.port.text));
    strings_add(environment, str_format("PGUSER=%s", way->superuser));
    strings_add(environment, str_format("PGDATABASE=%s", database ? database : way->any_database));
    strings_add(environment, str_format("PGOPTIONS=%s", way->options));
    for (char **assignment = environ; *assignment; assignment++)
        strings_add(environment, str_copy(*assignment));
    strings_add(environment, NULL);
}

err *way_in_run(const way_in *way, const char *program, const char *database, const char *const *arguments,
                buf *output)
{
    AUTO_STRINGS strings argv = {0};
    AUTO_STRINGS strings environment = {0};
    strings_add(&argv, path_join(way->programs, program));
    if (!file_exists(argv.items[0]))
        return err_hint(err_new(ERR_INVALID, "there is no \"%s\"", argv.items[0]),
                        "install PostgreSQL's client and contrib packages");
    for (; *arguments; arguments++)
        strings_add(&argv, str_copy(*arguments));
    strings_add(&argv, NULL);
    list_environment(way, database, &environment);
    return process_run(&(process_spec){(const char *const *)argv.items,
                                       (const char *const *)environment.items, .merge_stderr = true},
                       output);
}

void way_in_free(way_in *way)
{
    free(way->programs);
    free(way->superuser);
    free(way->options);
    free(way->any_database);
    *way = (way_in){0};
}
