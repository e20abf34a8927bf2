#include "upkeep/drill/examine.h"

#include <string.h>

#include "base/log.h"
#include "base/text.h"
#include "postgres/versions.h"

#define BOOLEAN_TYPE 16
#define LONGEST_QUOTE 400

#define FROM_VALID_INDEXES                                                                                   \
    " FROM pg_class c JOIN pg_index i ON i.indexrelid = c.oid JOIN pg_am a ON a.oid = c.relam "              \
    "WHERE c.relkind = 'i' AND c.relpersistence <> 't' AND i.indisvalid AND i.indisready"
#define CHECK_BTREES "SELECT count(bt_index_check(c.oid, true))" FROM_VALID_INDEXES " AND a.amname = 'btree'"
/* The server checks the header and the checksum of each page that it reads. */
#define READ_OTHER_INDEXES "SELECT count(pg_prewarm(c.oid))" FROM_VALID_INDEXES " AND a.amname <> 'btree'"

typedef struct {
    const drill_checks *what;
    session *session;
} examiner;

static err *run_pg_amcheck(const examiner *x)
{
    AUTO_FREE char *jobs = NULL;
    TRY(session_value(x->session, "SELECT least($1, (current_setting('max_connections')::int + 1) / 2)",
                      label_of("%u", x->what->jobs).text, &jobs));
    AUTO_BUF buf output = {0};
    err *e = scratch_run(x->what->server, "pg_amcheck", NULL,
                         (const char *[]){"--all", "--heapallindexed", "-j", jobs, NULL}, &output);
    if (!e || err_is(e, ERR_CANCELLED) || output.length == 0)
        return err_wrap(e, "pg_amcheck");
    err_free(e);
    for (char *at = output.data; (at = strchr(at, '\n'));)
        *at = ' ';
    return err_new(ERR_CORRUPT, "pg_amcheck: %.*s", LONGEST_QUOTE, text_trim(output.data));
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
    TRY(install(s, "amcheck"));
    TRY(install(s, "pg_prewarm"));
    TRY(session_query(s, READ_OTHER_INDEXES, NULL, NULL));
    if (version_has(session_version(s), PG_HAS_AMCHECK))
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
        err *e = scratch_connect(x->what->server, PQgetvalue(databases, i, 0), &s);
        if (!e)
            e = check_database(s);
        session_close(s);
        TRY(err_wrap(e, "check database \"%s\"", PQgetvalue(databases, i, 0)));
    }
    return version_has(session_version(x->session), PG_HAS_AMCHECK) ? run_pg_amcheck(x) : NULL;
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
    err *e = scratch_connect(x->what->server, x->what->database, &s);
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
    examiner x = {what};
    log_info("checking every table and index");
    err *e = scratch_connect(what->server, NULL, &x.session);
    if (!e)
        e = check_structure(&x);
    if (!e)
        e = run_queries(&x);
    session_close(x.session);
    return e;
}
