/*
 * A bare table has the columns and the rows of its original, and nothing else. That makes it safe to load
 * beside the live one: it shares no sequence, index name or trigger with it, is nobody's partition or child,
 * and has no foreign key that would restrain another table.
 */
#include "recovery/extract/rows.h"

#include <inttypes.h>

#include "base/hash.h"
#include "postgres/session_copy.h"

#define LONGEST_NAME 63

/* The newline ends a comment in the condition. Only one statement is ever sent at a time. */
static char *select_from(const chosen_table *table, const char *where)
{
    return str_format("SELECT * FROM %s%s WHERE (%s\n)", table->takes_heirs ? "" : "ONLY ", table->quoted,
                      where ? where : "true");
}

static err *check_condition(session *s, const chosen_table *table, const char *where)
{
    AUTO_FREE char *select = select_from(table, where);
    AUTO_FREE char *explain = str_format("EXPLAIN %s", select);
    return where ? err_wrap(session_query(s, explain, NULL, NULL), "--where") : NULL;
}

err *rows_write_csv(session *s, const chosen_table *table, const char *where, sink out, int64_t *rows)
{
    AUTO_FREE char *select = select_from(table, where);
    AUTO_FREE char *copy = str_format("COPY (%s) TO STDOUT (FORMAT csv, HEADER)", select);
    uint64_t lines = 0;
    TRY(check_condition(s, table, where));
    TRY(session_copy_out(s, copy, out, &lines));
    *rows += (int64_t)lines - 1;
    return NULL;
}

static err *run(session *s, const char *format, ...) PRINTF_LIKE(2, 3);
static err *run(session *s, const char *format, ...)
{
    AUTO_FREE char *sql = STR_OF_ARGUMENTS(format);
    return session_query(s, sql, NULL, NULL);
}

static err *quote(session *s, const char *name, char **quoted)
{
    return session_value(s, "SELECT pg_catalog.quote_ident($1)", name, quoted);
}

/* Replaces `*last` by the quoted name, and `*schema` by what comes before a dot, if anything does and may. */
static err *parse_new_name(session *s, const char *name, char **schema, char **last)
{
    AUTO_ROWS PGresult *rows = NULL;
    TRY(err_hint(err_wrap(session_query(s,
                                        "SELECT pg_catalog.quote_ident(step), pg_catalog.octet_length(step) "
                                        "FROM pg_catalog.unnest(pg_catalog.parse_ident($1)) step",
                                        name, &rows),
                          "--as"),
                 "put a name with spaces or punctuation in double quotes, as in SQL"));
    int count = PQntuples(rows);
    if (count > (schema ? 2 : 1))
        return err_new(ERR_INVALID, "--as: \"%s\" has too many dots", name);
    for (int i = 0; i < count; i++) {
        if (strtol(PQgetvalue(rows, i, 1), NULL, 10) > LONGEST_NAME)
            return err_new(ERR_INVALID, "--as: a name has at most %d bytes", LONGEST_NAME);
        str_replace(i == count - 1 ? last : schema, str_copy(PQgetvalue(rows, i, 0)));
    }
    return NULL;
}

/* The copy is made under a name that nothing has, since the name that it should get may be its original's. */
static label unused_name(void)
{
    return label_of("wal_c_%016" PRIx64, random64());
}

static err *copy_table(session *s, const chosen_table *table, const char *where, const char *copy,
                       int64_t *rows)
{
    AUTO_FREE char *select = select_from(table, where);
    AUTO_FREE char *count_query = str_format("SELECT pg_catalog.count(*) FROM %s", copy);
    AUTO_FREE char *count = NULL;
    TRY(check_condition(s, table, where));
    TRY(err_wrap(run(s, "CREATE TABLE %s AS %s", copy, select), "read %s", table->quoted));
    TRY(session_value(s, count_query, NULL, &count));
    *rows += strtoll(count, NULL, 10);
    return NULL;
}

static err *find_schema(session *s, const char *quoted, char **oid)
{
    return session_value(s, "SELECT pg_catalog.to_regnamespace($1)::oid", quoted, oid);
}

static err *copy_one_table(selection *s, const char *where, const char *new_name, bare_copy *out)
{
    const chosen_table *table = s->tables.items;
    AUTO_FREE char *schema = NULL, *name = NULL, *oid = NULL;
    TRY(quote(s->session, table->schema, &schema));
    TRY(quote(s->session, table->name, &name));
    TRY(new_name ? parse_new_name(s->session, new_name, &schema, &name) : NULL);
    AUTO_FREE char *copy = str_format("%s.%s", schema, unused_name().text);
    out->name = str_format("%s.%s", schema, name);
    TRY(find_schema(s->session, schema, &oid));
    if (!oid) {
        out->missing_schema = str_copy(schema);
        TRY(err_wrap(run(s->session, "CREATE SCHEMA %s", schema), "--as"));
    }
    TRY(copy_table(s->session, table, where, copy, &out->rows));
    TRY(run(s->session, "ALTER TABLE IF EXISTS %s RENAME TO %s", out->name, unused_name().text));
    TRY(err_wrap(run(s->session, "ALTER TABLE %s RENAME TO %s", copy, name), "--as"));
    TRY(session_value(s->session, "SELECT $1::regclass::oid", out->name, &oid));
    return selection_replace(s, oid, false);
}

static err *copy_schema(selection *s, const char *new_name, bare_copy *out)
{
    AUTO_FREE char *oid = NULL;
    TRY(parse_new_name(s->session, new_name, NULL, &out->name));
    TRY(find_schema(s->session, out->name, &oid));
    if (oid)
        return err_hint(err_new(ERR_INVALID, "there is a schema %s already at that point", out->name),
                        "choose a new name with --as");
    TRY(err_wrap(run(s->session, "CREATE SCHEMA %s", out->name), "--as"));
    VEC_EACH (table, &s->tables) {
        AUTO_FREE char *name = NULL;
        TRY(quote(s->session, table->name, &name));
        AUTO_FREE char *copy = str_format("%s.%s", out->name, name);
        TRY(copy_table(s->session, table, NULL, copy, &out->rows));
    }
    TRY(find_schema(s->session, out->name, &oid));
    return selection_replace(s, oid, true);
}

err *rows_copy_bare(selection *s, const char *where, const char *new_name, bare_copy *out)
{
    *out = (bare_copy){0};
    return s->schemas.count > 0 ? copy_schema(s, new_name, out) : copy_one_table(s, where, new_name, out);
}
