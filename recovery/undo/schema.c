/*
 * Makes dropped objects again, with pg_dump's statements and in its order: definitions, then rows, then
 * indexes and constraints. Changes to the rows of surviving tables are reversed in the middle, so that the
 * returning constraints meet the rows that they knew.
 *
 * pg_dump's order assumes an empty database, which fails for a partition whose parent survives: attaching it
 * would make indexes that collide with its own. So it is attached after it has those, and whatever needs it
 * to be attached waits too.
 */
#include "recovery/undo/schema.h"

#include <inttypes.h>

#include "base/text.h"
#include "recovery/undo/difference.h"

/* pg_dump's statements name everything in full, but the functions that rows set off may not. */
#define DEFINING "\nSET LOCAL search_path = '';\n"
#define WRITING "\nSET LOCAL search_path TO DEFAULT;\n"

/* clang-format off */
/* pg_dump takes the schema "public" for granted, and gives only how it differs from a new database's. */
#define CREATE_PUBLIC \
    "SELECT format(E'CREATE SCHEMA public AUTHORIZATION %s;\\nCOMMENT ON SCHEMA public IS %L;\\n', " \
    "nspowner::regrole, obj_description(oid, 'pg_namespace')) || coalesce((SELECT " \
    "string_agg(format(E'GRANT %s ON SCHEMA public TO %s;\\n', privilege_type, " \
    "CASE grantee WHEN 0 THEN 'PUBLIC' ELSE grantee::regrole::text END), '') FROM aclexplode(nspacl)), '') " \
    "FROM pg_namespace WHERE nspname = 'public'"
/* clang-format on */

typedef struct {
    copies *copies;
    script *script;
    difference difference;
    buf attachments;           /* of partitions to parents that survive */
    char *tablespace, *method; /* the script's defaults at this point; NULL until it sets them */
} restorer;

static void set_default(script *s, const char *setting, const char *value, char **current)
{
    AUTO_FREE char *literal = sql_literal(value);
    if (!text_equal(value, *current))
        script_add(s, "SET LOCAL %s = %s;\n", setting, literal);
    str_replace(current, str_copy(value));
}

/* The statement that drops an object has its kind and full name. */
static void set_owner(script *s, const dump_entry *entry)
{
    static const char *const owned[] = {"AGGREGATE",
                                        "COLLATION",
                                        "CONVERSION",
                                        "DOMAIN",
                                        "EVENT TRIGGER",
                                        "FOREIGN DATA WRAPPER",
                                        "FOREIGN TABLE",
                                        "FUNCTION",
                                        "MATERIALIZED VIEW",
                                        "OPERATOR",
                                        "OPERATOR CLASS",
                                        "OPERATOR FAMILY",
                                        "PROCEDURAL LANGUAGE",
                                        "PROCEDURE",
                                        "PUBLICATION",
                                        "SCHEMA",
                                        "SEQUENCE",
                                        "SERVER",
                                        "STATISTICS",
                                        "TABLE",
                                        "TEXT SEARCH CONFIGURATION",
                                        "TEXT SEARCH DICTIONARY",
                                        "TYPE",
                                        "VIEW",
                                        NULL};
    if (!*entry->owner || !text_among(entry->kind, owned) || !text_starts_with(entry->drop, "DROP "))
        return;
    const char *object = entry->drop + strlen("DROP ");
    const char *ending = text_ends_with(object, " CASCADE;\n") ? " CASCADE;\n" : ";\n";
    AUTO_FREE char *owner = sql_identifier(entry->owner);
    script_add(s, "ALTER %.*s OWNER TO %s;\n", (int)(strlen(object) - strlen(ending)), object, owner);
}

/* Whether the entry attaches something to a partitioned table or index that survives. */
static bool joins_survivor(const restorer *r, const dump_entry *entry)
{
    bool is_table = text_equal(entry->kind, "TABLE ATTACH");
    if (!is_table && !text_equal(entry->kind, "INDEX ATTACH"))
        return false;
    VEC_EACH (parent, &r->difference.after.by_name) {
        if (parent->kind != (is_table ? 'p' : 'I'))
            continue;
        AUTO_FREE char *start =
            str_format("ALTER %s %s ATTACH PARTITION ", is_table ? "TABLE ONLY" : "INDEX", parent->name);
        if (text_starts_with(entry->create, start))
            return true;
    }
    return false;
}

/* PostgreSQL 13's pg_dump attaches a partition within the entry of the table. */
static void add_definition(restorer *r, const dump_entry *entry, const relation *made)
{
    bool parent_survives = made && *made->parent && relation_named(&r->difference.after, made->parent);
    AUTO_FREE char *attachment = parent_survives ? str_format("ALTER TABLE ONLY %s ATTACH PARTITION %s %s;\n",
                                                              made->parent, made->name, made->bound)
                                                 : NULL;
    const char *found = attachment ? strstr(entry->create, attachment) : NULL;
    if (!found) {
        script_add(r->script, "%s", entry->create);
        return;
    }
    script_add(r->script, "%.*s%s", (int)(found - entry->create), entry->create, found + strlen(attachment));
    buf_puts(&r->attachments, attachment);
}

static err *set_sequence(restorer *r, const relation *sequence)
{
    AUTO_FREE char *query = str_format("SELECT last_value FROM %s WHERE is_called", sequence->name);
    AUTO_FREE char *reached = NULL;
    AUTO_FREE char *name = sql_literal(sequence->name);
    if (!sequence->is_logged)
        script_cannot(r->script, "the position of sequence %s, which was unlogged", sequence->name);
    TRY(session_value(r->copies->before.session, query, NULL, &reached));
    if (reached) {
        script_add(r->script, "CALL pg_temp.undo_advance(%s, '%s');\n", name, reached);
        return NULL;
    }
    str_replace(
        &query,
        str_format("SELECT last_value FROM %s, pg_sequence WHERE seqrelid = %u AND last_value <> seqstart",
                   sequence->name, sequence->oid));
    TRY(session_value(r->copies->before.session, query, NULL, &reached));
    if (reached)
        script_add(r->script, "ALTER SEQUENCE %s RESTART WITH %s;\n", sequence->name, reached);
    return NULL;
}

static err *create(restorer *r, const dump_entry *entry)
{
    static const char *const details[] = {"DEFAULT", "INDEX ATTACH", "SEQUENCE OWNED BY", NULL};
    script *s = r->script;
    const relation *made = difference_relation(&r->difference, entry);
    AUTO_FREE char *description = dump_entry_describe(entry);
    if (!text_among(entry->kind, details) && !(made && made->kind == 'r'))
        script_does(s, "brings back %s", description);
    if (text_equal(entry->kind, "TABLE ATTACH") && joins_survivor(r, entry)) {
        buf_puts(&r->attachments, entry->create);
        return NULL;
    }
    script_add(s, "\n");
    set_default(s, "default_tablespace", entry->tablespace, &r->tablespace);
    if (*entry->method)
        set_default(s, "default_table_access_method", entry->method, &r->method);
    add_definition(r, entry, made);
    set_owner(s, entry);
    if (!made)
        return NULL;
    AUTO_FREE char *name = sql_literal(made->name);
    AUTO_FREE char *method = sql_identifier(entry->method);
    if (made->kind == 'p' && *entry->method)
        script_add(s, "ALTER TABLE %s SET ACCESS METHOD %s;\n", made->name, method);
    script_add(s, "CALL pg_temp.undo_default_grants(%s);\n", name);
    return made->kind == 'S' ? set_sequence(r, made) : NULL;
}

typedef enum { STAGE_DEFINITIONS, STAGE_INDEXES, STAGE_ATTACHED } stage;

static stage stage_of(const restorer *r, const dump_entry *entry)
{
    static const char *const need_partitions[] = {"FK CONSTRAINT", "TRIGGER", NULL};
    /* A column can become an identity only once it is NOT NULL again. */
    bool is_identity = text_equal(entry->kind, "SEQUENCE") && text_starts_with(entry->create, "ALTER TABLE ");
    if (entry->section == SECTION_BEFORE_DATA)
        return is_identity && r->difference.narrowed.count > 0 ? STAGE_INDEXES : STAGE_DEFINITIONS;
    return entry->section == SECTION_ANY || text_among(entry->kind, need_partitions) ||
                   joins_survivor(r, entry)
               ? STAGE_ATTACHED
               : STAGE_INDEXES;
}

static err *create_stage(restorer *r, stage wanted)
{
    VEC_EACH (entry, &r->difference.dump_before.entries) {
        const narrowed_table *narrowed = difference_narrowed(&r->difference, entry);
        if (narrowed && wanted == STAGE_DEFINITIONS)
            TRY(columns_add(r->copies, narrowed, r->script));
        if (difference_lacks(&r->difference, entry) && stage_of(r, entry) == wanted)
            TRY(create(r, entry));
    }
    return NULL;
}

static err *create_public_schema(restorer *r)
{
    AUTO_FREE char *before = NULL;
    AUTO_FREE char *after = NULL;
    TRY(session_value(r->copies->before.session, CREATE_PUBLIC, NULL, &before));
    TRY(session_value(r->copies->after.session, CREATE_PUBLIC, NULL, &after));
    if (before && !after) {
        script_add(r->script, "%s", before);
        script_does(r->script, "brings back schema public");
    }
    return NULL;
}

static err *load_table(restorer *r, const relation *table)
{
    AUTO_BUF buf columns = {0};
    uint64_t count = 0;
    relation_list_columns(table, STORED_COLUMN_NAMES, &columns);
    const char *names = columns.length ? columns.data + strlen(", ") : "";
    AUTO_FREE char *query = str_format("SELECT %s FROM ONLY %s", names, table->name);
    if (!table->is_logged) {
        script_does(r->script, "brings back table %s, empty", table->name);
        script_cannot(r->script, "the rows of %s, which was unlogged", table->name);
        return NULL;
    }
    script_add(r->script, *names ? "\nCOPY %s (%s) FROM stdin;\n" : "\nCOPY %s%s FROM stdin;\n", table->name,
               names);
    TRY(err_wrap(script_add_rows(r->script, &r->copies->before, query, &count), "read %s", table->name));
    script_moves_rows(r->script, "brings back table %s with %" PRIu64 " row%s", table->name, count,
                      count == 1 ? "" : "s");
    return NULL;
}

static err *refresh_view(restorer *r, const relation *view)
{
    if (view->is_populated) {
        script_add(r->script, "REFRESH MATERIALIZED VIEW %s;\n", view->name);
        script_notes(r->script, "materialized view %s is filled from today's rows", view->name);
    }
    return NULL;
}

static err *for_each_gone(restorer *r, char kind, err *(*visit)(restorer *r, const relation *gone))
{
    VEC_EACH (entry, &r->difference.dump_before.entries) {
        const relation *gone = difference_relation(&r->difference, entry);
        if (gone && gone->kind == kind && difference_lacks(&r->difference, entry))
            TRY(visit(r, gone));
    }
    return NULL;
}

/* In pg_dump's order, which has parents before their children. */
static err *for_each_narrowed(restorer *r, err *(*visit)(const copies *, const narrowed_table *, script *))
{
    VEC_EACH (entry, &r->difference.dump_before.entries) {
        const narrowed_table *narrowed = difference_narrowed(&r->difference, entry);
        if (narrowed)
            TRY(visit(r->copies, narrowed, r->script));
    }
    return NULL;
}

/* No rollback takes setval back, so this comes when nothing else can fail. */
static err *advance_sequences(restorer *r)
{
    VEC_EACH (sequence, &r->difference.restarted) {
        AUTO_FREE char *query = str_format("SELECT last_value FROM %s", (*sequence)->name);
        AUTO_FREE char *name = sql_literal((*sequence)->name);
        AUTO_FREE char *reached = NULL;
        TRY(session_value(r->copies->before.session, query, NULL, &reached));
        script_add(r->script, "CALL pg_temp.undo_advance(%s, '%s');\n", name, reached);
        script_does(r->script, "moves sequence %s on to %s, unless it is past that", (*sequence)->name,
                    reached);
    }
    return NULL;
}

static err *write_body(restorer *r)
{
    script *s = r->script;
    script_add(s, DEFINING);
    TRY(create_public_schema(r));
    TRY(create_stage(r, STAGE_DEFINITIONS));
    TRY(for_each_narrowed(r, columns_set_options));
    script_add(s, "CALL pg_temp.undo_other_default_grants();\n");
    script_add(s, WRITING);
    TRY(for_each_gone(r, 'r', load_table));
    TRY(rows_undo(r->copies, &r->difference.tables, s));
    TRY(for_each_narrowed(r, columns_fill));
    TRY(for_each_narrowed(r, columns_constrain));
    TRY(create_stage(r, STAGE_INDEXES));
    script_add(s, DEFINING "%s", buf_text(&r->attachments));
    TRY(create_stage(r, STAGE_ATTACHED));
    script_add(s, WRITING);
    TRY(for_each_gone(r, 'm', refresh_view));
    return advance_sequences(r);
}

err *schema_undo(copies *c, script *s)
{
    restorer r = {c, s};
    s->changes_schema = true;
    err *e = difference_find(c, s, &r.difference);
    if (!e)
        e = write_body(&r);
    if (!e)
        e = difference_check_narrowed(c, &r.difference, s);
    difference_free(&r.difference);
    buf_free(&r.attachments);
    free(r.tablespace);
    free(r.method);
    return e;
}
