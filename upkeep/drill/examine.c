#include "upkeep/drill/examine.h"

#include <string.h>

#include "base/file.h"
#include "base/log.h"
#include "base/process.h"
#include "base/text.h"
#include "postgres/catalog_files.h"
#include "postgres/local_server.h"
#include "postgres/postmaster.h"

#define BOOLEAN_TYPE 16
#define FIRST_WITH_PG_AMCHECK 140000
#define LONGEST_QUOTE 400

#define FROM_VALID_INDEXES                                                                                   \
    " FROM pg_class c JOIN pg_index i ON i.indexrelid = c.oid JOIN pg_am a ON a.oid = c.relam "              \
    "WHERE c.relkind = 'i' AND c.relpersistence <> 't' AND i.indisvalid AND i.indisready"
#define CHECK_BTREES "SELECT count(bt_index_check(c.oid, true))" FROM_VALID_INDEXES " AND a.amname = 'btree'"
/* The server checks the header and the checksum of each page that it reads. */
#define READ_OTHER_INDEXES "SELECT count(pg_prewarm(c.oid))" FROM_VALID_INDEXES " AND a.amname <> 'btree'"
#define LIST_ROLLBACKS                                                                                       \
    "SELECT format('ROLLBACK PREPARED %L', gid) FROM pg_prepared_xacts WHERE database = current_database()"

typedef struct {
    const drill_checks *what;
    postmaster server;
    char *superuser;
    session *session;
} examiner;

/* Only options given on connecting outrank those of a database or a role. pg_amcheck inherits them. */
static void lift_restrictions(int version)
{
    AUTO_FREE char *options = str_format(
        "-c role=none -c default_transaction_read_only=off -c statement_timeout=0 -c lock_timeout=0%s%s",
        version >= 140000 ? " -c idle_session_timeout=0" : "",
        version >= 170000 ? " -c transaction_timeout=0" : "");
    setenv("PGOPTIONS", options, true);
}

/* The checks write, so we rely on `local_server_enter` to prove that the server is the copy. */
static err *become_superuser(examiner *x)
{
    const drill_checks *what = x->what;
    AUTO_STRINGS strings known = {0};
    catalog_files_superusers(what->data_directory, &known);
    connection_config config = {.user = known.count > 0 ? known.items[0] : what->user};
    TRY(local_server_enter(what->data_directory, &config, what->database, &x->session));
    TRY(session_value(x->session, "SELECT rolname FROM pg_roles WHERE rolsuper AND rolcanlogin ORDER BY oid",
                      NULL, &x->superuser));
    if (!x->superuser)
        return err_new(ERR_INVALID, "the cluster has no superuser that can log in");
    lift_restrictions(session_version(x->session));
    session_close(x->session);
    x->session = NULL;
    return local_server_enter(what->data_directory, &(connection_config){.user = x->superuser},
                              what->database, &x->session);
}

static err *run_pg_amcheck(const examiner *x)
{
    AUTO_FREE char *program = path_join(x->what->programs, "pg_amcheck");
    AUTO_FREE char *jobs = NULL;
    TRY(session_value(x->session, "SELECT least($1, (current_setting('max_connections')::int + 1) / 2)",
                      label_of("%u", x->what->jobs).text, &jobs));
    const char *argv[] = {program,        "--all", "--heapallindexed",  "-j", jobs,         "-h",
                          x->server.host, "-p",    x->server.port.text, "-U", x->superuser, NULL};
    AUTO_BUF buf output = {0};
    if (!file_exists(program))
        return err_hint(err_new(ERR_INVALID, "there is no \"%s\"", program),
                        "install PostgreSQL's contrib package");
    err *e = process_run(&(process_spec){argv, .merge_stderr = true}, &output);
    if (!e || err_is(e, ERR_CANCELLED) || output.length == 0)
        return err_wrap(e, "pg_amcheck");
    err_free(e);
    for (char *at = output.data; (at = strchr(at, '\n'));)
        *at = ' ';
    return err_new(ERR_CORRUPT, "pg_amcheck: %.*s", LONGEST_QUOTE, text_trim(output.data));
}

/* Nobody will finish prepared transactions, and their locks would hold the checks up for ever. */
static err *roll_back_prepared(session *s)
{
    AUTO_ROWS PGresult *statements = NULL;
    TRY(session_query(s, LIST_ROLLBACKS, NULL, &statements));
    for (int i = 0; i < PQntuples(statements); i++)
        TRY(session_query(s, PQgetvalue(statements, i, 0), NULL, NULL));
    return NULL;
}

/* An extension that is there already may be too old, or in another schema. */
static err *install(session *s, const char *extension)
{
    AUTO_FREE char *drop = str_format("DROP EXTENSION IF EXISTS %s CASCADE", extension);
    AUTO_FREE char *create = str_format("CREATE EXTENSION %s SCHEMA pg_catalog", extension);
    TRY(session_query(s, drop, NULL, NULL));
    return err_hint(session_query(s, create, NULL, NULL), "a drill needs PostgreSQL's contrib package");
}

/* Does what pg_amcheck does not, and prepares for it. */
static err *check_database(session *s)
{
    TRY(roll_back_prepared(s));
    TRY(install(s, "amcheck"));
    TRY(install(s, "pg_prewarm"));
    TRY(session_query(s, READ_OTHER_INDEXES, NULL, NULL));
    if (session_version(s) >= FIRST_WITH_PG_AMCHECK)
        return NULL;
    return err_wrap(session_query(s, CHECK_BTREES, NULL, NULL), "amcheck");
}

static err *check_structure(const examiner *x)
{
    AUTO_ROWS PGresult *databases = NULL;
    TRY(session_query(x->session, "SELECT datname FROM pg_database WHERE datallowconn AND datconnlimit <> -2",
                      NULL, &databases));
    for (int i = 0; i < PQntuples(databases); i++) {
        session *s = NULL;
        err *e = session_open_beside(x->session, PQgetvalue(databases, i, 0), &s);
        if (!e)
            e = check_database(s);
        session_close(s);
        TRY(err_wrap(e, "check database \"%s\"", PQgetvalue(databases, i, 0)));
    }
    return session_version(x->session) >= FIRST_WITH_PG_AMCHECK ? run_pg_amcheck(x) : NULL;
}

static err *run_query(session *s, const char *sql)
{
    AUTO_ROWS PGresult *rows = NULL;
    TRY(session_query(s, sql, NULL, &rows));
    if (PQresultStatus(rows) == PGRES_EMPTY_QUERY)
        return err_new(ERR_INVALID, "it is empty");
    if (PQnfields(rows) == 0 || PQftype(rows, 0) != BOOLEAN_TYPE)
        return NULL;
    for (int i = 0; i < PQntuples(rows); i++)
        if (!text_equal(PQgetvalue(rows, i, 0), "t"))
            return err_new(ERR_CORRUPT, "it gave %s", PQgetisnull(rows, i, 0) ? "null" : "false");
    return PQntuples(rows) > 0 ? NULL : err_new(ERR_CORRUPT, "it gave no row");
}

static err *run_queries(const examiner *x)
{
    session *s = NULL;
    if (x->what->queries->count == 0)
        return NULL;
    err *e = session_open_beside(x->session, x->what->database, &s);
    if (!e)
        e = session_query(s, "RESET search_path", NULL, NULL);
    VEC_EACH (sql, x->what->queries)
        if (!e)
            e = err_wrap(run_query(s, *sql), "check \"%s\"", *sql);
    session_close(s);
    return e;
}

err *examine_server(const drill_checks *what)
{
    examiner x = {what, postmaster_of(what->data_directory)};
    log_info("checking every table and index");
    err *e = become_superuser(&x);
    if (!e)
        e = check_structure(&x);
    if (!e)
        e = run_queries(&x);
    session_close(x.session);
    free(x.superuser);
    return e;
}
