#include "postgres/session.h"

#include <poll.h>
#include <string.h>

#include "base/log.h"
#include "base/mem.h"
#include "base/task.h"
#include "base/text.h"
#include "base/units.h"

#define INSUFFICIENT_PRIVILEGE "42501"

struct session {
    PGconn *connection;
};

static void log_notice(void *unused, const char *message)
{
    (void)unused;
    AUTO_FREE char *copy = str_copy(message);
    log_debug("server: %s", text_trim(copy));
}

/* libpq's messages span lines. */
static err *failure(err_kind kind, const char *message)
{
    AUTO_FREE char *copy = str_copy(message);
    AUTO_STRINGS strings lines = {0};
    for (char *cursor = copy, *line; (line = text_next_line(&cursor));)
        strings_add(&lines, str_copy(text_trim(line)));
    AUTO_FREE char *joined = strings_join(&lines, " ");
    return err_new(kind, "%s", joined);
}

static PGconn *connect_to(const connection_config *config)
{
    /* libpq's own default, a database named after the user, seldom exists. A later value wins. */
    const char *fallback_database = getenv("PGDATABASE") || getenv("PGSERVICE") ? NULL : "postgres";
    const char *timeout = getenv("PGCONNECT_TIMEOUT") ? NULL : "30";
    const char *const keys[] = {"connect_timeout",
                                "keepalives_idle",
                                "fallback_application_name",
                                "dbname",
                                "host",
                                "port",
                                "user",
                                NULL};
    const char *const values[] = {
        timeout,      "30",         "wal-c",      config->database ? config->database : fallback_database,
        config->host, config->port, config->user, NULL};
    return PQconnectdbParams(keys, values, true);
}

static err *prepare(session *s)
{
    if (PQstatus(s->connection) != CONNECTION_OK)
        return err_hint(
            err_wrap(failure(ERR_TRANSIENT, PQerrorMessage(s->connection)), "connect to PostgreSQL"),
            "name the server with -h, -p, -U and -d, or with PGHOST, PGPORT, PGUSER and PGDATABASE");
    int major = session_version(s) / 10000;
    if (major < 13 || major > 18)
        return err_new(ERR_INVALID, "the server is PostgreSQL %d, and wal-c supports 13 to 18", major);
    PQsetNoticeProcessor(s->connection, log_notice, NULL);
    /* Paths are bytes, and nothing that users define may stand in for a built-in function. */
    return session_query(s,
                         "SELECT pg_catalog.set_config(name, value, false) "
                         "FROM (VALUES ('statement_timeout', '0'), ('idle_session_timeout', '0'), "
                         "('transaction_timeout', '0'), ('lock_timeout', '0'), ('search_path', ''), "
                         "('client_encoding', 'SQL_ASCII')) AS wanted(name, value) "
                         "WHERE pg_catalog.current_setting(name, true) IS NOT NULL",
                         NULL, NULL);
}

/* libpq's complaint would quote the string, or the piece of a password that it stumbled on. */
static err *check_connection_string(const char *text)
{
    if (!session_is_connection_string(text))
        return NULL;
    PQconninfoOption *parsed = PQconninfoParse(text, NULL);
    bool valid = parsed != NULL;
    PQconninfoFree(parsed);
    return valid ? NULL
                 : err_hint(err_new(ERR_INVALID, "the connection string is malformed or has an unknown key"),
                            "quote values that hold spaces, and percent-encode special characters in a URI");
}

bool session_is_connection_string(const char *database)
{
    return database && (strchr(database, '=') || text_starts_with(database, "postgresql://") ||
                        text_starts_with(database, "postgres://"));
}

bool session_reads_variable(const char *name)
{
    static const char *const without_keyword[] = {"PGDATESTYLE",  "PGGEQO", "PGLOCALEDIR", "PGSERVICEFILE",
                                                  "PGSYSCONFDIR", "PGTZ",   NULL};
    bool known = text_among(name, without_keyword);
    PQconninfoOption *options = PQconninfoParse("", NULL);
    for (const PQconninfoOption *o = options; o && o->keyword; o++)
        known |= text_equal(o->envvar, name);
    PQconninfoFree(options);
    return known;
}

static err *adopt(PGconn *connection, session **out)
{
    session *s = NEW(session);
    s->connection = connection;
    err *e = prepare(s);
    if (e)
        session_close(s);
    else
        *out = s;
    return e;
}

err *session_open(const connection_config *config, session **out)
{
    TRY(check_connection_string(config->database));
    return adopt(connect_to(config), out);
}

err *session_open_beside(const session *s, const char *database, session **out)
{
    VEC(const char *) keys = {0}, values = {0};
    PQconninfoOption *options = PQconninfo(s->connection);
    for (const PQconninfoOption *o = options; o && o->keyword; o++) {
        VEC_PUSH(&keys, o->keyword);
        VEC_PUSH(&values, text_equal(o->keyword, "dbname") ? database : o->val);
    }
    VEC_PUSH(&keys, NULL);
    VEC_PUSH(&values, NULL);
    PGconn *connection = PQconnectdbParams(keys.items, values.items, false);
    PQconninfoFree(options);
    VEC_FREE(&keys);
    VEC_FREE(&values);
    return adopt(connection, out);
}

void session_close(session *s)
{
    if (!s)
        return;
    PQfinish(s->connection);
    free(s);
}

int session_version(const session *s)
{
    return PQserverVersion(s->connection);
}

static err *await_result(PGconn *connection)
{
    while (PQisBusy(connection)) {
        if (cancel_requested()) {
            char ignored[256];
            PGcancel *request = PQgetCancel(connection);
            PQcancel(request, ignored, sizeof ignored);
            PQfreeCancel(request);
            return cancel_check();
        }
        poll(&(struct pollfd){.fd = PQsocket(connection), .events = POLLIN}, 1, 50);
        if (!PQconsumeInput(connection))
            return failure(ERR_TRANSIENT, PQerrorMessage(connection));
    }
    return NULL;
}

static err *result_failure(const PGresult *result)
{
    if (PQresultStatus(result) == PGRES_TUPLES_OK || PQresultStatus(result) == PGRES_COMMAND_OK)
        return NULL;
    const char *message = PQresultErrorField(result, PG_DIAG_MESSAGE_PRIMARY);
    bool denied = text_equal(PQresultErrorField(result, PG_DIAG_SQLSTATE), INSUFFICIENT_PRIVILEGE);
    return failure(denied ? ERR_DENIED : ERR_SYSTEM, message ? message : PQresultErrorMessage(result));
}

err *session_query(session *s, const char *sql, const char *parameter, PGresult **rows)
{
    if (!PQsendQueryParams(s->connection, sql, parameter ? 1 : 0, NULL, &parameter, NULL, NULL, 0))
        return failure(ERR_TRANSIENT, PQerrorMessage(s->connection));
    AUTO_ROWS PGresult *first = NULL;
    err *e = NULL;
    for (PGresult *next; !(e = await_result(s->connection)) && (next = PQgetResult(s->connection));) {
        if (first)
            PQclear(next);
        else
            first = next;
    }
    TRY(err_first(first ? result_failure(first) : NULL, e));
    if (rows) {
        *rows = first;
        first = NULL;
    }
    return NULL;
}

err *session_value(session *s, const char *sql, const char *parameter, char **value)
{
    AUTO_ROWS PGresult *rows = NULL;
    TRY(session_query(s, sql, parameter, &rows));
    bool present = PQntuples(rows) > 0 && !PQgetisnull(rows, 0, 0);
    str_replace(value, present ? str_copy(PQgetvalue(rows, 0, 0)) : NULL);
    return NULL;
}

err *session_setting(session *s, const char *name, char **value)
{
    return session_value(s, "SELECT reset_val FROM pg_settings WHERE name = $1", name, value);
}

err *session_required_setting(session *s, const char *name, char **value)
{
    TRY(session_setting(s, name, value));
    if (*value)
        return NULL;
    return err_hint(
        err_new(ERR_DENIED, "role \"%s\" may not read the setting %s", PQuser(s->connection), name),
        "connect as a superuser, or grant the role pg_read_all_settings");
}

err *session_in_recovery(session *s, bool *in_recovery)
{
    AUTO_FREE char *answer = NULL;
    TRY(session_value(s, "SELECT pg_is_in_recovery()", NULL, &answer));
    *in_recovery = text_equal(answer, "t");
    return NULL;
}

err *session_drop_database(session *s, uint32_t oid)
{
    AUTO_FREE char *sql = NULL;
    TRY(session_value(s, "SELECT format('DROP DATABASE %I', datname) FROM pg_database WHERE oid = $1",
                      label_of("%u", oid).text, &sql));
    return sql ? session_query(s, sql, NULL, NULL) : NULL;
}

err *session_alter_system(session *s, const char *name, const char *value)
{
    char *literal = PQescapeLiteral(s->connection, value, strlen(value));
    if (!literal)
        return failure(ERR_INVALID, PQerrorMessage(s->connection));
    AUTO_FREE char *sql = str_format("ALTER SYSTEM SET %s = %s", name, literal);
    PQfreemem(literal);
    return err_wrap(session_query(s, sql, NULL, NULL), "set %s", name);
}
