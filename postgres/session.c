/* Opening and closing a session, and what its settings mean to libpq. */
#include "postgres/session.h"

#include <string.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/log.h"
#include "base/mem.h"
#include "base/task.h"
#include "base/text.h"
#include "postgres/connect.h"
#include "postgres/version_check.h"
#include "postgres/versions.h"

#define USUAL_DATABASE "postgres"
/* A failure that took longer is the network's, and not an answer about the database. */
#define PROMPT_REFUSAL_SECONDS 5
#define POOLER_ROUNDS 3
#define POOLER_PATIENCE_SECONDS 2

struct session {
    PGconn *connection;
    connection_config config;                         /* our own copy */
    char *host, *address, *port, *password, *options; /* what was reached, and with what */
    char *database;                                   /* if it stands in for the usual one */
    int version;
    bool has_own_backend; /* as has any other SQL session at its address */
};

static void log_notice(void *unused, const char *message)
{
    (void)unused;
    AUTO_FREE char *copy = str_copy(message);
    log_debug("server: %s", text_trim(copy));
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

/* A string that was written for pg_basebackup or a standby may have this keyword. */
static bool asks_for_replication(const char *connection_string)
{
    AUTO_FREE char *value = session_string_value(connection_string, "replication");
    return value != NULL;
}

static bool names_database(const connection_config *config)
{
    return config->database || getenv("PGDATABASE") || getenv("PGSERVICE");
}

/* A later value wins, and only the first "dbname" may be a connection string. */
static connect_attempt *attempt_for(const session_spec *spec)
{
    const connection_config *config = spec->config;
    connect_attempt *a = connect_attempt_new();
    /* libpq's own default, a database named after the user, seldom exists. */
    const char *database = names_database(config) ? config->database : USUAL_DATABASE;
    bool is_string = session_is_connection_string(database);
    connect_attempt_set(a, "connect_timeout", getenv("PGCONNECT_TIMEOUT") ? NULL : "30");
    connect_attempt_set(a, "keepalives_idle", "30");
    connect_attempt_set(a, "fallback_application_name",
                        config->application_name ? config->application_name : "wal-c");
    if (config->wants_primary && !getenv("PGTARGETSESSIONATTRS"))
        connect_attempt_set(a, "target_session_attrs", "read-write");
    connect_attempt_set(a, "dbname", is_string ? database : NULL);
    connect_attempt_set(a, "host", config->host);
    connect_attempt_set(a, "port", config->port);
    connect_attempt_set(a, "user", config->user);
    if (spec->beside) {
        connect_attempt_set(a, "host", spec->beside->host);
        connect_attempt_set(a, "hostaddr", spec->beside->address);
        connect_attempt_set(a, "port", spec->beside->port);
        connect_attempt_set(a, "password", spec->beside->password);
    }
    /* A replication connection cannot lift this timeout later, and only a known version will accept it. */
    if (spec->replication && spec->beside &&
        version_has(spec->beside->version, PG_HAS_IDLE_SESSION_TIMEOUT)) {
        AUTO_FREE char *options = str_format("%s -c idle_session_timeout=0", spec->beside->options);
        connect_attempt_set(a, "options", options);
    }
    /* The password file's lines for replication name this database. */
    const char *chosen = spec->replication ? "replication" : spec->database;
    /* An empty string goes first, so that the name is never taken for one. */
    if (chosen && !is_string)
        connect_attempt_set(a, "dbname", "dbname=''");
    connect_attempt_set(a, "dbname", chosen || is_string ? chosen : database);
    if (spec->replication || (is_string && asks_for_replication(database)))
        connect_attempt_set(a, "replication", spec->replication ? "true" : "false");
    return a;
}

/* Leaves `*pid` alone if no answer comes. */
static void ask_for_backend(session *s, long *pid)
{
    if (!PQsendQuery(s->connection, "SELECT pg_catalog.pg_backend_pid()"))
        return;
    for (;;) {
        AUTO_ROWS PGresult *result = NULL;
        err_free(session_next_result(s, POOLER_PATIENCE_SECONDS, &result));
        if (!result)
            return;
        if (PQntuples(result) == 1)
            *pid = strtol(PQgetvalue(result, 0, 0), NULL, 10);
    }
}

/*
 * Whether a pooler shares backends among its clients. It does not say, so two clients take turns asking for
 * their backend's pid. A pooler that reuses the last backend gives both the same one, and a pooler that
 * rotates gives one client different ones. If the second client must wait, the first has kept its backend.
 */
static bool shares_backends(session *s, session *other)
{
    long ours = 0, theirs = 0;
    ask_for_backend(s, &ours);
    for (int round = 0; round < POOLER_ROUNDS; round++) {
        long first = 0, second = 0, ours_now = 0;
        ask_for_backend(other, &first);
        if (!first)
            return false;
        ask_for_backend(other, &second);
        ask_for_backend(s, &ours_now);
        if (first == ours || first != second || ours_now != ours || (theirs && first != theirs))
            return true;
        theirs = first;
    }
    return false;
}

static err *refuse_shared_backend(session *s, const session_spec *spec)
{
    session other = {0};
    TRY(connect_attempt_run(attempt_for(&(session_spec){spec->config, s, PQdb(s->connection)}),
                            &other.connection));
    bool is_shared = PQstatus(other.connection) == CONNECTION_OK && shares_backends(s, &other);
    PQfinish(other.connection);
    TRY(cancel_check());
    if (!is_shared)
        return NULL;
    return err_hint(
        err_new(ERR_INVALID,
                "%s, port %s, is a pooler such as PgBouncer in transaction mode, and wal-c needs a "
                "session of its own",
                s->host, s->port),
        "name PostgreSQL's own address with -h and -p, or use a pool in session mode");
}

/* Paths are bytes, and nothing that users define may stand in for a built-in function. */
#define SET_UP_SESSION                                                                                       \
    "SELECT pg_catalog.set_config(name, value, false) "                                                      \
    "FROM (VALUES ('statement_timeout', '0'), ('idle_session_timeout', '0'), "                               \
    "('transaction_timeout', '0'), ('lock_timeout', '0'), ('search_path', ''), "                             \
    "('client_encoding', 'SQL_ASCII')) AS wanted(name, value) "                                              \
    "WHERE pg_catalog.current_setting(name, true) IS NOT NULL"

/*
 * On a backend that a pooler shares, our settings would stay behind for its other clients, and a backup would
 * end in another session than it began in. A pooler gives itself away by announcing a made-up process id.
 */
static err *set_up(session *s, const session_spec *spec)
{
    AUTO_FREE char *applied = NULL;
    if (!spec->beside || !spec->beside->has_own_backend) {
        TRY(session_value(s, SET_UP_SESSION " AND pg_catalog.pg_backend_pid() OPERATOR(pg_catalog.=) $1",
                          label_of("%d", PQbackendPID(s->connection)).text, &applied));
        TRY(applied ? NULL : refuse_shared_backend(s, spec));
    }
    s->has_own_backend = true;
    return applied ? NULL : session_query(s, SET_UP_SESSION, NULL, NULL);
}

static err *prepare(session *s, const session_spec *spec)
{
    if (PQstatus(s->connection) != CONNECTION_OK)
        return err_hint(
            err_wrap(session_broken(s), "connect to PostgreSQL"),
            geteuid() == 0 && text_equal(PQuser(s->connection), "root")
                ? "name a role with -U, or run this as the server's user, which is usually postgres: "
                  "sudo -u postgres wal-c ..."
                : "name the server with -h, -p, -U and -d, or with PGHOST, PGPORT, PGUSER and PGDATABASE");
    TRY(version_check_major(major_of(session_version(s))));
    PQsetNoticeProcessor(s->connection, log_notice, NULL);
    return spec->replication ? NULL : set_up(s, spec);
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

bool session_names_user(const connection_config *config)
{
    AUTO_FREE char *in_string = session_is_connection_string(config->database)
                                    ? session_string_value(config->database, "user")
                                    : NULL;
    return config->user || in_string || getenv("PGUSER") || getenv("PGSERVICE");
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
    TRY(connect_attempt_run(attempt_for(spec), &connection));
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
    err *e = prepare(s, spec);
    if (e)
        session_close(s);
    else
        *out = s;
    return e;
}

/* A session on a template holds up CREATE DATABASE, so template1 serves only if no other database does. */
static err *open_other_database(session_spec spec, session **out)
{
    AUTO_FREE char *other = NULL;
    session *first = NULL;
    spec.database = "template1";
    TRY(open_session(&spec, &first));
    err_free(session_value(first,
                           "SELECT datname FROM pg_database WHERE datallowconn AND NOT datistemplate AND "
                           "datconnlimit <> -2 AND has_database_privilege(oid, 'CONNECT') "
                           "ORDER BY datname <> session_user, oid LIMIT 1",
                           NULL, &other));
    *out = first;
    if (other)
        log_and_free(LOG_DEBUG, open_session(&(session_spec){spec.config, first, other}, out));
    if (*out != first)
        session_close(first);
    str_replace(&(*out)->database, str_copy(PQdb((*out)->connection)));
    return NULL;
}

/*
 * If no database was named and "postgres" refuses us, tries another. libpq gives no code for a refused
 * connection, so nearly any prompt refusal counts. A complaint about the password does not, which spares the
 * role a second failed login. Only the text shows it: PQconnectionUsedPassword is also true when the password
 * was right and the database is missing.
 */
static err *open_some_database(const session_spec *spec, session **out)
{
    double started = clock_elapsed();
    err *e = open_session(spec, out);
    if (!err_is(e, ERR_TRANSIENT) || spec->database || names_database(spec->config) ||
        clock_elapsed() - started > PROMPT_REFUSAL_SECONDS || strstr(err_message(e), "password"))
        return e;
    err *again = open_other_database(*spec, out);
    if (again)
        return err_first(e, again);
    log_and_free(LOG_DEBUG, err_wrap(e, "using database \"%s\"", (*out)->database));
    return NULL;
}

err *session_open(const connection_config *config, session **out)
{
    return open_some_database(&(session_spec){.config = config}, out);
}

err *session_open_replication(const connection_config *config, session **out)
{
    return open_session(&(session_spec){.config = config, .replication = true}, out);
}

err *session_open_beside(const session *s, const char *database, session **out)
{
    return open_some_database(&(session_spec){&s->config, s, database ? database : s->database}, out);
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
                           s->options,
                           s->database};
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
