/*
 * pg_dump has no statement for a single column, so these come from the earlier copy's catalog. A column is
 * added bare, is filled by key once the table's rows are back, and only then gets its constraints. Its
 * indexes, sequences, grants and comments are objects of their own to pg_dump, and return as such.
 */
#include "recovery/undo/columns.h"

#include <inttypes.h>

#include "base/text.h"

/* clang-format off */
#define DROPPED \
    "(SELECT *, attrelid::regclass AS relation FROM pg_attribute WHERE attrelid = %1$u " \
    "AND attnum = ANY ('%2$s')) a JOIN pg_type t ON t.oid = atttypid LEFT JOIN pg_attrdef ON (adrelid, " \
    "adnum) = (attrelid, attnum) "
/* A partition or a child table gets the column from its parent. */
#define ADD_COLUMNS \
    "SELECT format('ALTER TABLE %%s ADD COLUMN %%I %%s', relation, attname, format_type(atttypid, " \
    "atttypmod)) || CASE WHEN attcollation <> typcollation THEN ' COLLATE ' || attcollation::regcollation " \
    "ELSE '' END || CASE attgenerated WHEN '' THEN '' ELSE format(' GENERATED ALWAYS AS (%%s) %%s', " \
    "pg_get_expr(adbin, adrelid), CASE attgenerated WHEN 's' THEN 'STORED' ELSE 'VIRTUAL' END) END " \
    "FROM " DROPPED "WHERE attinhcount = 0 ORDER BY attgenerated <> '', attnum"
/* A partitioned table's default also reaches the partitions that have been made since. */
#define SET_OPTIONS \
    "SELECT format('ALTER TABLE %%s %%s ALTER COLUMN %%I %%s', " \
    "(SELECT 'ONLY' FROM pg_class WHERE oid = attrelid AND relkind <> 'p'), relation, attname, " \
    "coalesce('SET DEFAULT ' || pg_get_expr(adbin, adrelid), 'DROP DEFAULT')) " \
    "FROM " DROPPED "WHERE attgenerated = '' AND (adbin IS NOT NULL OR attinhcount > 0) UNION ALL " \
    "SELECT format('ALTER TABLE ONLY %%s ALTER COLUMN %%I SET %%s', relation, attname, setting) " \
    "FROM " DROPPED ", unnest(ARRAY[CASE WHEN attstattarget >= 0 THEN 'STATISTICS ' || attstattarget END, " \
    "'STORAGE ' || CASE nullif(attstorage, typstorage) WHEN 'p' THEN 'PLAIN' WHEN 'e' THEN 'EXTERNAL' WHEN " \
    "'m' THEN 'MAIN' WHEN 'x' THEN 'EXTENDED' END, 'COMPRESSION ' || " \
    "CASE to_jsonb(a) ->> 'attcompression' WHEN 'p' THEN 'pglz' WHEN 'l' THEN 'lz4' END, " \
    "'(' || array_to_string(attoptions, ', ') || ')']) AS setting WHERE setting IS NOT NULL"
/* pg_dump lists a check that is not valid by itself. Since PostgreSQL 18, NOT NULL has a name. */
#define CONSTRAIN \
    "SELECT format('CALL pg_temp.undo_fill_others(%%L, %%L)', relation, array_agg(attname)) " \
    "FROM " DROPPED "WHERE attinhcount = 0 AND attgenerated = '' GROUP BY relation UNION ALL " \
    "SELECT format('ALTER TABLE %%s ADD CONSTRAINT %%I %%s', conrelid::regclass, conname, " \
    "pg_get_constraintdef(oid)) FROM pg_constraint WHERE conrelid = %1$u AND conkey && '%2$s' " \
    "AND contype = 'c' AND convalidated AND conislocal UNION ALL " \
    "SELECT format('CALL pg_temp.undo_require(%%L, %%L, %%L)', relation, attname, " \
    "format('ALTER TABLE %%s ', relation) || coalesce('ADD CONSTRAINT ' || quote_ident(conname) || ' ' || " \
    "pg_get_constraintdef(k.oid), format('ALTER COLUMN %%I SET NOT NULL', attname))) " \
    "FROM " DROPPED "LEFT JOIN pg_constraint k ON conrelid = attrelid AND contype = 'n' " \
    "AND conkey = ARRAY[attnum] WHERE attnotnull AND coalesce(conislocal AND convalidated, " \
    "NOT EXISTS (SELECT FROM pg_inherits JOIN pg_attribute p ON p.attrelid = inhparent " \
    "WHERE inhrelid = a.attrelid AND p.attname = a.attname AND p.attnotnull))"
#define DROP_COLUMNS \
    "SELECT format('ALTER TABLE %%s DROP COLUMN IF EXISTS %%I CASCADE', relation, attname) FROM " DROPPED \
    "WHERE attinhcount = 0"
#define LIST_KEYS \
    "SELECT string_agg(quote_ident(attname), ', ' ORDER BY k), " \
    "string_agg(format('%%I %%s', attname, format_type(atttypid, atttypmod)), ', ' ORDER BY k), count(*) " \
    "FROM pg_index CROSS JOIN generate_series(0, indnkeyatts - 1) k " \
    "LEFT JOIN pg_attribute ON attrelid = indrelid AND attnum = indkey[k] AND attnum <> ALL ('%2$s') " \
    "WHERE indrelid = %1$u AND indisunique AND indisvalid AND indpred IS NULL AND NOT indisexclusion " \
    "GROUP BY indexrelid, indisprimary HAVING bool_and(coalesce(attnotnull, false)) " \
    "ORDER BY indisprimary DESC, indexrelid"
/* clang-format on */
enum { KEY_NAMES, KEY_DEFINITIONS, KEY_SIZE };

bool columns_find_dropped(const relation *before, const relation *after, narrowed_table *out)
{
    AUTO_BUF buf numbers = {0};
    VEC_EACH (c, &before->columns)
        if (relation_lost_column(before, after, c))
            buf_printf(&numbers, ",%d", c->number);
    if (numbers.length > 0)
        *out = (narrowed_table){before, after, str_format("{%s}", numbers.data + 1)};
    return numbers.length > 0;
}

static err *ask(const copy *c, const char *pattern, const narrowed_table *table, PGresult **rows)
{
    AUTO_FREE char *query = str_format(pattern, table->before->oid, table->numbers);
    return session_query(c->session, query, NULL, rows);
}

static err *add_statements(const copies *c, const char *pattern, const narrowed_table *table, script *s)
{
    AUTO_ROWS PGresult *statements = NULL;
    TRY(ask(&c->before, pattern, table, &statements));
    for (int i = 0; i < PQntuples(statements); i++)
        script_add(s, "%s;\n", PQgetvalue(statements, i, 0));
    return NULL;
}

err *columns_add(const copies *c, const narrowed_table *table, script *s)
{
    VEC_EACH (dropped, &table->before->columns)
        if (relation_lost_column(table->before, table->after, dropped))
            script_does(s, "brings back column %s of %s, as its last", dropped->name, table->before->name);
    return add_statements(c, ADD_COLUMNS, table, s);
}

err *columns_set_options(const copies *c, const narrowed_table *table, script *s)
{
    return add_statements(c, SET_OPTIONS, table, s);
}

err *columns_constrain(const copies *c, const narrowed_table *table, script *s)
{
    return add_statements(c, CONSTRAIN, table, s);
}

/* The first of the earlier keys that the table still had afterwards; -1 if there is none. */
static int surviving_key(const PGresult *earlier, const PGresult *later)
{
    for (int i = 0; i < PQntuples(earlier); i++)
        for (int j = 0; j < PQntuples(later); j++)
            if (text_equal(PQgetvalue(earlier, i, KEY_DEFINITIONS), PQgetvalue(later, j, KEY_DEFINITIONS)))
                return i;
    return -1;
}

static err *save_values(const copies *c, const relation *table, const PGresult *keys, int key,
                        const char *names, const char *definitions, script *s)
{
    AUTO_FREE char *query =
        str_format("SELECT %s%s FROM ONLY %s", PQgetvalue(keys, key, KEY_NAMES), names, table->name);
    AUTO_FREE char *target = sql_literal(table->name);
    label saved = label_of("undo_values_%u", table->oid);
    uint64_t count = 0;
    script_add(s, "\nCREATE TEMP TABLE %s (%s%s) ON COMMIT DROP;\nCOPY pg_temp.%s FROM stdin;\n", saved.text,
               PQgetvalue(keys, key, KEY_DEFINITIONS), definitions, saved.text);
    TRY(script_add_rows(s, &c->before, query, &count));
    script_add(s, "CALL pg_temp.undo_fill(%s, 'pg_temp.%s', %s);\n", target, saved.text,
               PQgetvalue(keys, key, KEY_SIZE));
    script_moves_rows(s, "%s: gives %" PRIu64 " rows their values of %s, by %s", table->name, count,
                      names + strlen(", "), PQgetvalue(keys, key, KEY_NAMES));
    return NULL;
}

err *columns_fill(const copies *c, const narrowed_table *table, script *s)
{
    AUTO_BUF buf names = {0};
    AUTO_BUF buf definitions = {0};
    AUTO_ROWS PGresult *earlier = NULL;
    AUTO_ROWS PGresult *later = NULL;
    VEC_EACH (dropped, &table->before->columns) {
        if (dropped->is_generated || !relation_lost_column(table->before, table->after, dropped))
            continue;
        buf_printf(&names, ", %s", dropped->name);
        buf_printf(&definitions, ", %s %s", dropped->name, dropped->type);
    }
    if (table->before->kind != 'r' || names.length == 0)
        return NULL;
    TRY(ask(&c->before, LIST_KEYS, table, &earlier));
    TRY(ask(&c->after, LIST_KEYS, table, &later));
    int key = surviving_key(earlier, later);
    if (key >= 0 && table->before->is_logged)
        return save_values(c, table->before, earlier, key, names.data, definitions.data, s);
    script_cannot(s, "the values of %s in %s, %s", names.data + strlen(", "), table->before->name,
                  key < 0 ? "which has no key to match them by" : "which is unlogged");
    return NULL;
}

err *columns_drop_on_copy(const copies *c, const narrowed_table *table)
{
    AUTO_ROWS PGresult *statements = NULL;
    TRY(ask(&c->before, DROP_COLUMNS, table, &statements));
    for (int i = 0; i < PQntuples(statements); i++)
        TRY(session_query(c->before.session, PQgetvalue(statements, i, 0), NULL, NULL));
    return NULL;
}
