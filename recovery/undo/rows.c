/*
 * Reads the rows that a transaction changed, as they were and as it left them.
 *
 * The WAL gives steps from one version of a row to the next. The steps of one row form a chain, and we call
 * the chain a change and number it by its first step. Only its two ends matter: the version that it began
 * from is visible on the earlier copy, and the one that it ended with on the later. No place can be reused
 * while the transaction runs, so a place identifies a version.
 *
 * The copies join the steps into chains, since they can spill to disk, and then fetch each row by its place.
 * Every end of a chain must yield a row. If one does not, we have misread the WAL, and write no script.
 */
#include "recovery/undo/rows.h"

#include <inttypes.h>

#include "base/text.h"
#include "postgres/session_copy.h"

#define BATCH (64 * KIB)

/* clang-format off */
#define CREATE_STEPS "CREATE TEMP TABLE steps (n bigint, old_table oid, old tid, new_table oid, new tid)"
#define IS_FIRST_STEP "NOT EXISTS (SELECT FROM steps p WHERE p.new_table = s.old_table AND p.new = s.old)"
#define NEXT_STEP "FROM steps s WHERE s.old_table = v.relation AND s.old = v.place"
#define FIND_OLD_VERSIONS \
    "CREATE TEMP TABLE versions AS SELECT n AS change, old_table AS relation, old AS place, " \
    "false AS is_update FROM steps s WHERE old IS NOT NULL AND " IS_FIRST_STEP " ORDER BY 2, 3"
#define FIND_NEW_VERSIONS \
    "CREATE TEMP TABLE versions AS WITH RECURSIVE v (change, origin, relation, place) AS (" \
    "SELECT n, old_table, new_table, new FROM steps s WHERE " IS_FIRST_STEP " UNION ALL " \
    "SELECT change, origin, new_table, new FROM v, LATERAL (SELECT * " NEXT_STEP " OFFSET 0) s) " \
    "SELECT change, relation, place, origin = relation AS is_update FROM v " \
    "WHERE place IS NOT NULL AND NOT EXISTS (SELECT " NEXT_STEP ") ORDER BY 2, 3"
#define COUNT_VERSIONS "SELECT count(*), count(*) FILTER (WHERE is_update) FROM versions WHERE relation = $1"
#define FETCH_VERSIONS \
    "SELECT v.change, r.* FROM pg_temp.versions v, LATERAL (SELECT %s FROM ONLY %s t " \
    "WHERE t.ctid = v.place OFFSET 0) r WHERE v.relation = %u ORDER BY v.place"
#define DIGEST_ROWS \
    "SELECT sum(('x' || encode(substr(sha256(textsend(ROW(%s)::text)), 1, 8), 'hex'))::bit(64)::int8) " \
    "FROM ONLY %s"
/* clang-format on */

/* A step between two tables. An OID of 0 stands for no row. */
typedef struct {
    uint32_t old_table, new_table;
    row_address old, new;
} table_step;

typedef struct {
    const transaction *transaction;
    id_map tables; /* of pointers to relations, by file */
    uint64_t count;
    buf text;
    sink out;
    table_step held; /* the latest step, which the next may take back */
    id_map moving;   /* of table_step, by the root of the partitions: a row that has left one of them */
} step_writer;

static void put_version(buf *out, uint32_t table, row_address at)
{
    if (table)
        buf_printf(out, "\t%u\t(%u,%u)", table, at.block, at.place);
    else
        buf_puts(out, "\t\\N\t\\N");
}

/* Writes the step, if it is one, and empties it. */
static void put_step(step_writer *w, table_step *step)
{
    if (!step->old_table && !step->new_table)
        return;
    buf_printf(&w->text, "%" PRIu64, ++w->count);
    put_version(&w->text, step->old_table, step->old);
    put_version(&w->text, step->new_table, step->new);
    buf_putc(&w->text, '\n');
    *step = (table_step){0};
}

static err *send_text(step_writer *w)
{
    err *e = sink_write(w->out, buf_text(&w->text), w->text.length);
    buf_truncate(&w->text, 0);
    return e;
}

/*
 * An UPDATE that moves a row to another partition is logged as a delete and an insert, which we make one
 * step. The place of a row that ON CONFLICT takes back is free again at once, so both of its steps are left
 * out.
 */
static err *write_step(void *context, const row_step *step)
{
    step_writer *w = context;
    const relation **found = id_map_find(&w->tables, id_pair(step->file.tablespace, step->file.node));
    if (!found)
        return NULL;
    const relation *table = *found;
    table_step next = {step->old.place ? table->oid : 0, step->new.place ? table->oid : 0, step->old,
                       step->new};
    table_step *moving = ID_MAP_ENSURE(&w->moving, table->root_oid, table_step);
    if (step->action == HEAP_WITHDRAWS && w->held.new_table == table->oid &&
        memcmp(&w->held.new, &step->old, sizeof step->old) == 0) {
        w->held.new_table = 0;
        return NULL;
    }
    put_step(w, &w->held);
    if (step->action == HEAP_MOVES_AWAY) {
        put_step(w, moving);
        *moving = next;
    } else if (step->action == HEAP_INSERTS) {
        w->held = (table_step){moving->old_table, next.new_table, moving->old, next.new};
        *moving = (table_step){0};
    } else {
        w->held = next;
    }
    return w->text.length >= BATCH ? send_text(w) : NULL;
}

static err *write_steps(void *context, sink out)
{
    step_writer *w = context;
    w->out = out;
    TRY(transaction_steps(w->transaction, write_step, w));
    put_step(w, &w->held);
    ID_MAP_EACH (slot, &w->moving)
        put_step(w, slot->value);
    return send_text(w);
}

typedef struct {
    copies *copies;
    const changed_tables *tables;
    script *script;
    uint64_t step_counts[2];
    uint64_t last_change;
} row_reader;

static bool has_versions(const changed_table *table, bool is_old)
{
    return table->file && (is_old ? table->file->ends_rows : table->file->makes_rows);
}

static err *join_steps(const copy *c, bool is_old, step_writer *w)
{
    TRY(session_query(c->session, CREATE_STEPS, NULL, NULL));
    TRY(session_copy_in(c->session, "COPY steps FROM STDIN", write_steps, w));
    if (!is_old)
        TRY(session_query(c->session, "CREATE INDEX ON steps (old_table, old)", NULL, NULL));
    TRY(session_query(c->session, "ANALYZE steps", NULL, NULL));
    TRY(session_query(c->session, is_old ? FIND_OLD_VERSIONS : FIND_NEW_VERSIONS, NULL, NULL));
    TRY(session_query(c->session, "CREATE INDEX ON versions (relation, place)", NULL, NULL));
    /* A scan of a user's table would download all of it. */
    return session_query(c->session, "SET enable_seqscan = off", NULL, NULL);
}

/* Both copies get the same steps under the same numbers, and that is what pairs old rows with new ones. */
static err *find_versions(void *unused, size_t index, void *reader)
{
    (void)unused;
    row_reader *r = reader;
    bool is_old = index == 0, is_needed = false;
    step_writer w = {.transaction = r->copies->transaction};
    VEC_EACH (table, r->tables) {
        is_needed |= has_versions(table, is_old);
        if (table->file)
            *ID_MAP_ENSURE(&w.tables, table->before->file, const relation *) = table->before;
    }
    err *e = is_needed ? join_steps(is_old ? &r->copies->before : &r->copies->after, is_old, &w) : NULL;
    r->step_counts[index] = w.count;
    id_map_free(&w.tables, NULL);
    id_map_free(&w.moving, NULL);
    buf_free(&w.text);
    return e;
}

static char *column_names(const relation *table)
{
    AUTO_BUF buf names = {0};
    relation_list_columns(table, COLUMN_NAMES, &names);
    return str_copy(names.length ? names.data + strlen(", ") : "");
}

static err *digest_rows(const copy *c, const relation *table, const char *names, char **digest)
{
    AUTO_FREE char *query = str_format(DIGEST_ROWS, names, table->name);
    return session_value(c->session, query, NULL, digest);
}

/* VACUUM FULL and its like give a table a new file with the same rows. */
static err *has_same_rows(const row_reader *r, const changed_table *table, bool *is_same)
{
    AUTO_FREE char *names = column_names(table->after);
    AUTO_FREE char *before = NULL;
    AUTO_FREE char *after = NULL;
    AUTO_FREE char *any = str_format("SELECT NOT EXISTS (SELECT FROM ONLY %s)", table->before->name);
    TRY(digest_rows(&r->copies->after, table->after, names, &after));
    if (!after)
        return session_is_true(r->copies->before.session, any, is_same);
    TRY(digest_rows(&r->copies->before, table->before, names, &before));
    *is_same = text_equal(before, after);
    return NULL;
}

typedef struct {
    uint64_t rows, updates;
} row_counts;

static err *count_versions(const copy *c, const relation *table, row_counts *out)
{
    AUTO_ROWS PGresult *counts = NULL;
    TRY(session_query(c->session, COUNT_VERSIONS, label_of("%u", table->oid).text, &counts));
    *out = (row_counts){strtoull(PQgetvalue(counts, 0, 0), NULL, 10),
                        strtoull(PQgetvalue(counts, 0, 1), NULL, 10)};
    return NULL;
}

static err *save_rows(row_reader *r, const changed_table *table, bool is_old, const char *saved,
                      row_counts *counts)
{
    const copy *c = is_old ? &r->copies->before : &r->copies->after;
    const relation *version = is_old ? table->before : table->after;
    AUTO_BUF buf columns = {0};
    AUTO_BUF buf query = {0};
    uint64_t found = 0;
    relation_list_columns(version, COLUMN_DEFINITIONS, &columns);
    script_add(r->script, "CREATE TEMP TABLE %s (\"wal-c\" bigint%s) ON COMMIT DROP;\n", saved,
               buf_text(&columns));
    if (table->file && !has_versions(table, is_old))
        return NULL;
    script_add(r->script, "COPY pg_temp.%s FROM stdin;\n", saved);
    if (!table->file) {
        buf_printf(&query, "SELECT %" PRIu64 " + row_number() OVER ()", r->last_change);
        relation_list_columns(version, COLUMN_NAMES, &query);
        buf_printf(&query, " FROM ONLY %s", version->name);
        TRY(script_add_rows(r->script, c, query.data, &counts->rows));
        r->last_change += counts->rows;
        return NULL;
    }
    VEC_EACH (field, &version->columns)
        buf_printf(&query, "%st.%s", query.length ? ", " : "", field->name);
    AUTO_FREE char *fetch = str_format(FETCH_VERSIONS, buf_text(&query), version->name, version->oid);
    TRY(count_versions(c, version, counts));
    TRY(script_add_rows(r->script, c, fetch, &found));
    if (found == counts->rows)
        return NULL;
    return err_hint(err_new(ERR_CORRUPT,
                            "the WAL names %" PRIu64 " rows, but the copy from %s the commit has %" PRIu64
                            " of them",
                            counts->rows, is_old ? "before" : "after", found),
                    "`wal-c extract` gives the whole table as it was");
}

static void add_count(strings *parts, const char *verb, uint64_t count, const char *kind)
{
    if (count > 0)
        strings_add(parts, str_format("%s %" PRIu64 " %s row%s", verb, count, kind, count == 1 ? "" : "s"));
}

static err *save_table(row_reader *r, const changed_table *table)
{
    size_t number = (size_t)(table - r->tables->items) + 1;
    label old = label_of("undo_old_%zu", number), new = label_of("undo_new_%zu", number);
    AUTO_FREE char *heading = text_one_line(table->before->name);
    AUTO_FREE char *name = sql_literal(table->after->name);
    AUTO_FREE char *root = sql_literal(table->after->root);
    AUTO_STRINGS strings parts = {0};
    row_counts before = {0}, after = {0};
    bool is_same = false;
    if (!table->file)
        TRY(has_same_rows(r, table, &is_same));
    if (is_same)
        return NULL;
    script_add(r->script, "\n-- The rows of %s as they were, and then as the transaction left them\n",
               heading);
    TRY(save_rows(r, table, true, old.text, &before));
    TRY(save_rows(r, table, false, new.text, &after));
    script_add(r->script,
               "INSERT INTO pg_temp.undo_tables VALUES (%s, %s, 'pg_temp.%s', 'pg_temp.%s', %s, %s);\n", name,
               root, old.text, new.text, table->file ? "false" : "true",
               !table->file && table->before->file == table->after->file ? "true" : "false");
    r->script->changes_rows = true;
    add_count(&parts, "inserts", before.rows - after.updates, "deleted");
    add_count(&parts, "sets back", after.updates, "updated");
    add_count(&parts, "deletes", after.rows - after.updates, "inserted");
    AUTO_FREE char *actions = strings_join(&parts, ", ");
    if (parts.count > 0)
        script_moves_rows(r->script, "%s: %s", table->before->name, actions);
    return NULL;
}

err *rows_undo(copies *c, const changed_tables *tables, script *s)
{
    row_reader r = {c, tables, s};
    TRY(run_for_each(2, &r, 2, find_versions, NULL));
    r.last_change = MAX(r.step_counts[0], r.step_counts[1]);
    VEC_EACH (table, tables)
        TRY(err_wrap(save_table(&r, table), "read %s", table->before->name));
    if (!s->changes_rows)
        return NULL;
    script_add(s, "\nCOPY pg_temp.undo_xids FROM stdin;\n");
    VEC_EACH (xid, &c->transaction->xids)
        script_add(s, "%u\n", *xid);
    script_add(s, "\\.\nCALL pg_temp.undo_rows();\n");
    return NULL;
}
