#include "postgres/session.h"

#include <poll.h>
#include <string.h>

#include "base/clock.h"
#include "base/log.h"
#include "base/mem.h"
#include "base/task.h"
#include "base/text.h"
#include "base/units.h"

#define INSUFFICIENT_PRIVILEGE "42501"
#define CONFLICT_TRIES 20

struct session {
    PGconn *connection;
    connection_config config;                         /* our own copy */
    char *host, *address, *port, *password, *options; /* what was reached, and with what */
    int version;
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

/* Only libpq's blocking call applies the timeout to each host in turn, so it runs on a thread we can abandon.
 */
typedef struct {
    strings keys, values;
    pthread_mutex_t lock; /* guards all below */
    pthread_cond_t changed;
    PGconn *connection;
    bool finished, abandoned;
} attempt;

static void attempt_set(attempt *a, const char *key, const char *value)
{
    strings_add(&a->keys, str_copy(key));
    strings_add(&a->values, str_copy(value));
}

static void attempt_free(attempt *a)
{
    PQfinish(a->connection);
    strings_free(&a->keys);
    strings_free(&a->values);
    free(a);
}

static void *attempt_run(void *argument)
{
    attempt *a = argument;
    PGconn *connection =
        PQconnectdbParams((const char *const *)a->keys.items, (const char *const *)a->values.items, true);
    pthread_mutex_lock(&a->lock);
    a->connection = connection;
    a->finished = true;
    bool abandoned = a->abandoned;
    pthread_cond_signal(&a->changed);
    pthread_mutex_unlock(&a->lock);
    if (abandoned)
        attempt_free(a);
    return NULL;
}

/* Takes over the attempt. */
static err *attempt_await(attempt *a, PGconn **out)
{
    pthread_t thread;
    if (pthread_create(&thread, NULL, attempt_run, a) != 0) {
        attempt_free(a);
        return err_new(ERR_SYSTEM, "cannot start a thread");
    }
    err *e = NULL;
    pthread_mutex_lock(&a->lock);
    while (!a->finished && !(e = cancel_check()))
        wait_briefly(&a->changed, &a->lock, 0.05);
    a->abandoned = e != NULL;
    pthread_mutex_unlock(&a->lock);
    if (e) {
        pthread_detach(thread);
        return e;
    }
    pthread_join(thread, NULL);
    *out = a->connection;
    a->connection = NULL;
    attempt_free(a);
    return NULL;
}

typedef struct {
    const connection_config *config;
    const session *beside; /* may be NULL */
    const char *database;  /* overrides the configured one; may be NULL */
    bool replication;
} session_spec;

char *session_string_value(const char *connection_string, const char *keyword)
{
    char *value = NULL;
    PQconninfoOption *options = PQconninfoParse(connection_string, NULL);
    for (const PQconninfoOption *o = options; o && o->keyword; o++)
        if (text_equal(o->keyword, keyword))
            str_replace(&value, str_copy(o->val));
    PQconninfoFree(options);
    return value;
}

/* One that was written for pg_basebackup or a standby may. */
static bool asks_for_replication(const char *connection_string)
{
    AUTO_FREE char *value = session_string_value(connection_string, "replication");
    return value != NULL;
}

/* A later value wins, and only the first "dbname" may be a connection string. */
static attempt *attempt_new(const session_spec *spec)
{
    const connection_config *config = spec->config;
    attempt *a = NEW(attempt);
    *a = (attempt){.lock = PTHREAD_MUTEX_INITIALIZER, .changed = PTHREAD_COND_INITIALIZER};
    /* libpq's own default, a database named after the user, seldom exists. */
    const char *fallback_database = getenv("PGDATABASE") || getenv("PGSERVICE") ? NULL : "postgres";
    const char *database = config->database ? config->database : fallback_database;
    bool is_string = session_is_connection_string(database);
    attempt_set(a, "connect_timeout", getenv("PGCONNECT_TIMEOUT") ? NULL : "30");
    attempt_set(a, "keepalives_idle", "30");
    attempt_set(a, "fallback_application_name",
                config->application_name ? config->application_name : "wal-c");
    if (config->wants_primary && !getenv("PGTARGETSESSIONATTRS"))
        attempt_set(a, "target_session_attrs", "read-write");
    attempt_set(a, "dbname", is_string ? database : NULL);
    attempt_set(a, "host", config->host);
    attempt_set(a, "port", config->port);
    attempt_set(a, "user", config->user);
    if (spec->beside) {
        attempt_set(a, "host", spec->beside->host);
        attempt_set(a, "hostaddr", spec->beside->address);
        attempt_set(a, "port", spec->beside->port);
        attempt_set(a, "password", spec->beside->password);
    }
    /* A replication connection cannot lift this timeout later, and only a known version will accept it. */
    if (spec->replication && spec->beside && spec->beside->version >= 140000) {
        AUTO_FREE char *options = str_format("%s -c idle_session_timeout=0", spec->beside->options);
        attempt_set(a, "options", options);
    }
    /* The password file's lines for replication name this database. */
    const char *chosen = spec->replication ? "replication" : spec->database;
    if (chosen && !is_string)
        attempt_set(a, "dbname", "dbname=''"); /* so that the name is never taken for a connection string */
    attempt_set(a, "dbname", chosen || is_string ? chosen : database);
    if (spec->replication || (is_string && asks_for_replication(database)))
        attempt_set(a, "replication", spec->replication ? "true" : "false");
    attempt_set(a, NULL, NULL);
    return a;
}

static err *prepare(session *s, bool replication)
{
    if (PQstatus(s->connection) != CONNECTION_OK)
        return err_hint(
            err_wrap(failure(ERR_TRANSIENT, PQerrorMessage(s->connection)), "connect to PostgreSQL"),
            "name the server with -h, -p, -U and -d, or with PGHOST, PGPORT, PGUSER and PGDATABASE");
    int major = session_version(s) / 10000;
    if (major < 13 || major > 18)
        return err_new(ERR_INVALID, "the server is PostgreSQL %d, and wal-c supports 13 to 18", major);
    PQsetNoticeProcessor(s->connection, log_notice, NULL);
    if (replication)
        return NULL;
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

static bool is_list(const char *text)
{
    return text && strchr(text, ',');
}

bool session_names_several_hosts(const connection_config *config)
{
    return is_list(config->host ? config->host : getenv("PGHOST")) || is_list(config->database);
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

static err *open_session(const session_spec *spec, session **out)
{
    const connection_config *config = spec->config;
    PGconn *connection = NULL;
    TRY(check_connection_string(config->database));
    TRY(attempt_await(attempt_new(spec), &connection));
    session *s = NEW(session);
    *s = (session){.connection = connection,
                   .config = {str_copy(config->database), str_copy(config->host), str_copy(config->port),
                              str_copy(config->user), str_copy(config->application_name)},
                   .host = str_copy(PQhost(connection)),
                   .address = str_copy(PQhostaddr(connection)),
                   .port = str_copy(PQport(connection)),
                   .password = str_copy(PQpass(connection)),
                   .options = str_copy(PQoptions(connection) ? PQoptions(connection) : ""),
                   .version = PQserverVersion(connection)};
    err *e = prepare(s, spec->replication);
    if (e)
        session_close(s);
    else
        *out = s;
    return e;
}

err *session_open(const connection_config *config, session **out)
{
    return open_session(&(session_spec){.config = config}, out);
}

err *session_open_replication(const connection_config *config, session **out)
{
    return open_session(&(session_spec){.config = config, .replication = true}, out);
}

err *session_open_beside(const session *s, const char *database, session **out)
{
    return open_session(&(session_spec){.config = &s->config, .beside = s, .database = database}, out);
}

err *session_open_replication_beside(const session *s, session **out)
{
    return open_session(&(session_spec){.config = &s->config, .beside = s, .replication = true}, out);
}

void session_close(session *s)
{
    if (!s)
        return;
    PQfinish(s->connection);
    const char *owned[] = {s->config.database,
                           s->config.host,
                           s->config.port,
                           s->config.user,
                           s->config.application_name,
                           s->host,
                           s->address,
                           s->port,
                           s->password,
                           s->options};
    for (size_t i = 0; i < COUNT_OF(owned); i++)
        free((char *)owned[i]);
    free(s);
}

int session_version(const session *s)
{
    return s->version;
}

PGconn *session_connection(const session *s)
{
    return s->connection;
}

err *session_broken(const session *s)
{
    const char *complaint = PQerrorMessage(s->connection);
    return failure(ERR_TRANSIENT, *complaint ? complaint : "the connection was lost");
}

static err *cancel_query(session *s)
{
    char ignored[256];
    PGcancel *request = PQgetCancel(s->connection);
    PQcancel(request, ignored, sizeof ignored);
    PQfreeCancel(request);
    return cancel_check();
}

err *session_next_result(session *s, double patience, PGresult **result)
{
    for (double heard_at = clock_elapsed(); PQisBusy(s->connection);) {
        if (cancel_requested())
            return cancel_query(s);
        if (poll(&(struct pollfd){.fd = PQsocket(s->connection), .events = POLLIN}, 1, 50) > 0)
            heard_at = clock_elapsed();
        else if (patience > 0 && clock_elapsed() > heard_at + patience)
            return err_new(ERR_TRANSIENT, "the server has been silent for %s",
                           format_duration(patience).text);
        if (!PQconsumeInput(s->connection))
            return session_broken(s);
    }
    *result = PQgetResult(s->connection);
    return NULL;
}

err *session_result_error(const PGresult *result)
{
    if (PQresultStatus(result) != PGRES_FATAL_ERROR && PQresultStatus(result) != PGRES_BAD_RESPONSE)
        return NULL;
    const char *message = PQresultErrorField(result, PG_DIAG_MESSAGE_PRIMARY);
    err_kind kind = ERR_SYSTEM;
    if (text_equal(PQresultErrorField(result, PG_DIAG_SQLSTATE), INSUFFICIENT_PRIVILEGE))
        kind = ERR_DENIED;
    else if (!text_equal(PQresultErrorField(result, PG_DIAG_SEVERITY_NONLOCALIZED), "ERROR"))
        kind = ERR_TRANSIENT;
    return failure(kind, message ? message : PQresultErrorMessage(result));
}

/* A standby that is behind cancels at once whatever query is in the way of its replay, however brief. */
static bool lost_to_replay(const session *s, const PGresult *result)
{
    static const char *const conflicts[] = {"40001", "40P01", NULL};
    const char *state = PQresultErrorField(result, PG_DIAG_SQLSTATE);
    return state && text_among(state, conflicts) && PQtransactionStatus(s->connection) == PQTRANS_IDLE;
}

static err *query_once(session *s, const char *sql, const char *parameter, PGresult **rows, bool *repeatable)
{
    *repeatable = false;
    if (!PQsendQueryParams(s->connection, sql, parameter ? 1 : 0, NULL, &parameter, NULL, NULL, 0))
        return session_broken(s);
    AUTO_ROWS PGresult *first = NULL;
    err *e = NULL;
    for (PGresult *next = NULL; !(e = session_next_result(s, 0, &next)) && next;) {
        if (first)
            PQclear(next);
        else
            first = next;
        /* libpq would give this result for ever. */
        if (PQresultStatus(first) == PGRES_COPY_IN || PQresultStatus(first) == PGRES_COPY_OUT)
            return err_new(ERR_INVALID, "COPY to or from the client cannot be used here");
    }
    *repeatable = !e && first && lost_to_replay(s, first);
    TRY(err_first(first ? session_result_error(first) : NULL, e));
    if (rows) {
        *rows = first;
        first = NULL;
    }
    return NULL;
}

err *session_query(session *s, const char *sql, const char *parameter, PGresult **rows)
{
    for (int tries = 1;; tries++) {
        bool repeatable;
        err *e = query_once(s, sql, parameter, rows, &repeatable);
        if (!repeatable || tries == CONFLICT_TRIES)
            return e;
        log_and_free(LOG_DEBUG, err_wrap(e, "repeating a query"));
    }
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
