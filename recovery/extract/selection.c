/*
 * A name means what it would have meant in psql at the time. If that finds nothing, it is tried as the exact
 * name in any schema, so that `orders` finds sales.orders and `Order Lines` needs no quotes. A name that fits
 * more than one table or database is refused, since a guess would hand over the wrong rows.
 *
 * The session keeps the database's search_path for the user's names and condition, so our queries qualify
 * the catalogs that they read. Reading a foreign table would reach out of the scratch server, and so may a
 * view: neither is ever read.
 */
#include "recovery/extract/selection.h"

#include <string.h>

#include "base/log.h"
#include "base/text.h"

#define TABLES " FROM pg_catalog.pg_class c JOIN pg_catalog.pg_namespace n ON n.oid = c.relnamespace "
#define QUOTED "pg_catalog.format('%I.%I', n.nspname, c.relname)"
#define IS_USERS "n.nspname !~ '^pg_' AND n.nspname <> 'information_schema'"
#define IN_SCHEMAS "(n.oid = ANY ($1::oid[]) OR $1::oid[] = '{}' AND " IS_USERS ")"
#define WITH_HEIRS                                                                                           \
    "WITH RECURSIVE family(oid) AS (SELECT $1::oid UNION SELECT inhrelid FROM pg_catalog.pg_inherits "       \
    "JOIN family ON inhparent = family.oid) "
#define AS_PATTERN(name) "'\"' || pg_catalog.replace(" name "::text, '\"', '\"\"') || '\"'"

/* The user's names are in UTF-8, and so is CSV. The two encodings that are left out have no conversion. */
#define USE_UTF8                                                                                             \
    "SELECT pg_catalog.set_config('client_encoding', 'UTF8', false) "                                        \
    "WHERE pg_catalog.getdatabaseencoding() NOT IN ('SQL_ASCII', 'MULE_INTERNAL')"

static err *enter(scratch *server, const char *database, selection *s)
{
    static const char *const statements[] = {"RESET search_path",
                                             "SET DateStyle = ISO",
                                             "SET IntervalStyle = postgres",
                                             "SET extra_float_digits = 3",
                                             "SET bytea_output = hex",
                                             "SET synchronize_seqscans = off",
                                             "SET default_table_access_method = heap",
                                             "SET default_tablespace = ''"};
    session_close(s->session);
    s->session = NULL;
    str_replace(&s->database, str_copy(database));
    TRY(scratch_connect(server, database, &s->session));
    for (size_t i = 0; i < COUNT_OF(statements); i++)
        TRY(session_query(s->session, statements[i], NULL, NULL));
    return session_query(s->session, USE_UTF8, NULL, NULL);
}

/* `*oid` stays NULL if nothing has the name. Before PostgreSQL 16, to_regclass fails on one that is
 * malformed. */
static err *look_up(session *s, const char *name, bool is_schema, char **oid)
{
    AUTO_ROWS PGresult *rows = NULL;
    err *e = session_value(s,
                           is_schema ? "SELECT pg_catalog.to_regnamespace($1)::oid"
                                     : "SELECT pg_catalog.to_regclass($1)::oid",
                           name, oid);
    TRY(err_ignore(ERR_SYSTEM, e));
    if (*oid)
        return NULL;
    TRY(session_query(s,
                      is_schema ? "SELECT oid, nspname FROM pg_catalog.pg_namespace WHERE nspname::text = $1"
                                : "SELECT c.oid, " QUOTED TABLES
                                  "WHERE c.relkind IN ('r', 'p', 'm', 'v', 'f') AND " IS_USERS
                                  " AND $1 IN (c.relname::text, pg_catalog.quote_ident(c.relname), "
                                  "n.nspname || '.' || c.relname) ORDER BY 2",
                      name, &rows));
    if (PQntuples(rows) > 1)
        return err_hint(err_new(ERR_INVALID, "\"%s\" could be %s or %s", name, PQgetvalue(rows, 0, 1),
                                PQgetvalue(rows, 1, 1)),
                        "put the schema before the name in --table");
    *oid = PQntuples(rows) == 1 ? str_copy(PQgetvalue(rows, 0, 0)) : NULL;
    return NULL;
}

static err *not_there(const char *name, bool is_schema, const char *database)
{
    const char *kind = is_schema ? "schema" : "table";
    return err_hint(
        database
            ? err_new(ERR_NOT_FOUND, "database \"%s\" has no %s \"%s\" at that point", database, kind, name)
            : err_new(ERR_NOT_FOUND, "no database has a %s \"%s\" at that point", kind, name),
        "if it was dropped or renamed, `wal-c events` shows when; name a point before that, as with "
        "--to-xid N --before");
}

static err *has_first_name(const extract_request *request, const selection *s, bool *has)
{
    AUTO_FREE char *oid = NULL;
    bool is_schema = request->tables.count == 0;
    TRY(look_up(s->session, is_schema ? request->schemas.items[0] : request->tables.items[0], is_schema,
                &oid));
    *has = oid != NULL;
    return NULL;
}

static err *list_databases(scratch *server, strings *names)
{
    AUTO_ROWS PGresult *rows = NULL;
    session *any = NULL;
    TRY(scratch_connect(server, NULL, &any));
    err *e = session_query(
        any, "SELECT datname FROM pg_database WHERE NOT datistemplate AND datconnlimit <> -2 ORDER BY 1",
        NULL, &rows);
    session_close(any);
    for (int i = 0; !e && i < PQntuples(rows); i++)
        strings_add(names, str_copy(PQgetvalue(rows, i, 0)));
    return e;
}

static err *search_databases(scratch *server, const extract_request *request, selection *s)
{
    AUTO_STRINGS strings databases = {0};
    AUTO_STRINGS strings having = {0};
    bool has = false, is_schema = request->tables.count == 0;
    const char *name = is_schema ? request->schemas.items[0] : request->tables.items[0];
    TRY(list_databases(server, &databases));
    VEC_EACH (database, &databases) {
        TRY(enter(server, *database, s));
        TRY(has_first_name(request, s, &has));
        if (has)
            strings_add(&having, str_copy(*database));
    }
    AUTO_FREE char *list = strings_join(&having, "\", \"");
    if (having.count > 1)
        return err_hint(err_new(ERR_INVALID, "\"%s\" is in several databases: \"%s\"", name, list),
                        "choose one with --database");
    return having.count == 1 ? enter(server, having.items[0], s) : not_there(name, is_schema, NULL);
}

static err *add_table(selection *s, const char *oid, bool takes_heirs)
{
    AUTO_ROWS PGresult *rows = NULL;
    VEC_EACH (table, &s->tables)
        if (text_equal(table->oid, oid))
            return NULL;
    /* Of a table that belongs to an extension, pg_dump writes at most the rows. */
    TRY(session_query(
        s->session,
        "SELECT n.nspname, c.relname, " QUOTED ", c.relkind IN ('r', 'p') AND " IS_USERS
        " AND NOT EXISTS (SELECT FROM pg_catalog.pg_depend WHERE objid = c.oid AND deptype = 'e' AND "
        "classid = 'pg_catalog.pg_class'::regclass)" TABLES "WHERE c.oid = $1::oid",
        oid, &rows));
    VEC_PUSH(&s->tables, (chosen_table){str_copy(oid), str_copy(PQgetvalue(rows, 0, 0)),
                                        str_copy(PQgetvalue(rows, 0, 1)), str_copy(PQgetvalue(rows, 0, 2)),
                                        takes_heirs, text_equal(PQgetvalue(rows, 0, 3), "t")});
    return NULL;
}

static err *require_rows_in_archive(session *s, const char *oid, bool may_be_unlogged)
{
    AUTO_ROWS PGresult *rows = NULL;
    TRY(session_query(s,
                      WITH_HEIRS "SELECT " QUOTED ", c.relkind, c.relpersistence" TABLES
                                 "WHERE c.oid IN (SELECT oid FROM family)",
                      oid, &rows));
    for (int i = 0; i < PQntuples(rows); i++) {
        const char *name = PQgetvalue(rows, i, 0), kind = *PQgetvalue(rows, i, 1);
        if (kind == 'f')
            return err_hint(
                err_new(ERR_INVALID, "%s is a foreign table, whose rows are on another server", name),
                "name only tables and partitions that have rows of their own with --table");
        if (!strchr("rpm", kind))
            return err_hint(err_new(ERR_INVALID, "%s is %s", name, kind == 'v' ? "a view" : "not a table"),
                            "name tables with --table, or take its definition with --schema");
        if (*PQgetvalue(rows, i, 2) != 'p' && kind != 'p' && !may_be_unlogged)
            return err_new(ERR_INVALID, "%s is unlogged, so its rows were never archived", name);
    }
    return NULL;
}

static err *add_named(selection *s, const char *name, bool is_schema)
{
    AUTO_FREE char *oid = NULL;
    TRY(look_up(s->session, name, is_schema, &oid));
    if (!oid)
        return not_there(name, is_schema, s->database);
    if (is_schema) {
        strings_add(&s->schemas, str_copy(oid));
        return NULL;
    }
    TRY(require_rows_in_archive(s->session, oid, false));
    return add_table(s, oid, true);
}

err *selection_find(scratch *server, const extract_request *request, selection *out)
{
    *out = (selection){0};
    TRY(request->database ? enter(server, request->database, out) : search_databases(server, request, out));
    VEC_EACH (name, &request->tables)
        TRY(add_named(out, *name, false));
    VEC_EACH (name, &request->schemas)
        TRY(add_named(out, *name, true));
    return NULL;
}

static char *schemas_as_array(const selection *s)
{
    AUTO_FREE char *list = strings_join(&s->schemas, ",");
    return str_format("{%s}", list);
}

err *selection_expand(selection *s)
{
    AUTO_FREE char *schemas = schemas_as_array(s);
    AUTO_ROWS PGresult *rows = NULL;
    if (s->tables.count > 0)
        return NULL;
    /* A partition stands for itself only if no table above it is taken. */
    TRY(session_query(s->session,
                      "WITH taken AS (SELECT c.oid, c.relkind, " QUOTED " AS name" TABLES
                      "WHERE c.relkind IN ('r', 'p') AND c.relpersistence <> 't' AND " IN_SCHEMAS ") "
                      "SELECT oid, relkind FROM taken WHERE NOT EXISTS (SELECT FROM "
                      "pg_catalog.pg_partition_ancestors(taken.oid) a WHERE a.relid <> taken.oid AND "
                      "a.relid IN (SELECT oid FROM taken)) ORDER BY name",
                      schemas, &rows));
    for (int i = 0; i < PQntuples(rows); i++) {
        bool is_partitioned = *PQgetvalue(rows, i, 1) == 'p';
        TRY(is_partitioned ? require_rows_in_archive(s->session, PQgetvalue(rows, i, 0), true) : NULL);
        TRY(add_table(s, PQgetvalue(rows, i, 0), is_partitioned));
    }
    return NULL;
}

err *selection_warn_of_unlogged(const selection *s)
{
    AUTO_FREE char *schemas = schemas_as_array(s);
    AUTO_FREE char *names = NULL;
    if (s->tables.count > 0)
        return NULL;
    TRY(session_value(s->session,
                      "SELECT pg_catalog.string_agg(" QUOTED ", ', ')" TABLES
                      "WHERE c.relkind = 'r' AND c.relpersistence = 'u' AND " IN_SCHEMAS,
                      schemas, &names));
    if (names)
        log_warning(
            "these tables are unlogged, so their rows were never archived and they come out empty: %s",
            names);
    return NULL;
}

static err *add_options(session *s, const char *sql, const char *oid, strings *options)
{
    AUTO_ROWS PGresult *rows = NULL;
    TRY(session_query(s, sql, oid, &rows));
    for (int i = 0; i < PQntuples(rows); i++)
        strings_add(options, str_copy(PQgetvalue(rows, i, 0)));
    return NULL;
}

err *selection_list_options(const selection *s, strings *options)
{
    /* pg_dump takes its patterns in the database's own encoding. */
    TRY(session_query(s->session, "SET client_encoding = SQL_ASCII", NULL, NULL));
    VEC_EACH (table, &s->tables)
        TRY(add_options(s->session,
                        WITH_HEIRS "SELECT '--table=' || " AS_PATTERN("n.nspname") " || '.' || " AS_PATTERN(
                            "c.relname") TABLES "WHERE c.oid IN (SELECT oid FROM family)",
                        table->oid, options));
    VEC_EACH (oid, &s->schemas)
        TRY(add_options(s->session,
                        "SELECT '--schema=' || " AS_PATTERN(
                            "nspname") " FROM pg_catalog.pg_namespace WHERE oid = $1::oid",
                        *oid, options));
    return session_query(s->session, USE_UTF8, NULL, NULL);
}

static void forget_choice(selection *s)
{
    VEC_EACH (table, &s->tables) {
        free(table->oid);
        free(table->schema);
        free(table->name);
        free(table->quoted);
    }
    VEC_FREE(&s->tables);
    strings_free(&s->schemas);
}

err *selection_replace(selection *s, const char *oid, bool is_schema)
{
    forget_choice(s);
    if (!is_schema)
        return add_table(s, oid, false);
    strings_add(&s->schemas, str_copy(oid));
    return NULL;
}

void selection_free(selection *s)
{
    forget_choice(s);
    session_close(s->session);
    free(s->database);
}
