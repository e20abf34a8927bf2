#include "recovery/undo/relations.h"

#include "base/text.h"

/* clang-format off */
#define LIST_RELATIONS \
    "SELECT c.oid::regclass::text COLLATE \"C\", c.oid, r.oid, relkind, coalesce(nullif(reltablespace, 0), " \
    "(SELECT dattablespace FROM pg_database WHERE datname = current_database())), relfilenode, " \
    "relpersistence = 'p', (SELECT amhandler = 'heap_tableam_handler'::regproc FROM pg_am " \
    "WHERE oid = relam), relispopulated, r.oid::regclass, (SELECT inhparent::regclass FROM pg_inherits " \
    "WHERE inhrelid = c.oid AND relispartition), pg_get_expr(relpartbound, c.oid), attnum, " \
    "quote_ident(attname), format_type(atttypid, atttypmod), attgenerated <> '' " \
    "FROM pg_class c CROSS JOIN LATERAL (SELECT coalesce(pg_partition_root(c.oid)::oid, c.oid) AS oid) r " \
    "LEFT JOIN pg_attribute ON attrelid = c.oid AND attnum > 0 AND NOT attisdropped AND relkind IN ('r', " \
    "'p') WHERE c.oid >= 16384 AND relkind IN ('r', 'p', 'm', 'v', 'f', 'S', 'I') " \
    "AND relpersistence <> 't' AND ($1 = '' OR c.oid = ANY (nullif($1, '')::oid[])) ORDER BY 1, attnum"
/* clang-format on */
enum { NAME, OID, ROOT_OID, KIND, TABLESPACE, NODE, LOGGED, HEAP, POPULATED, ROOT, PARENT, BOUND };
enum { COLUMN_NUMBER = BOUND + 1, COLUMN_NAME, COLUMN_TYPE, COLUMN_GENERATED };

static uint32_t number_at(const PGresult *rows, int row, int field)
{
    return (uint32_t)strtoul(PQgetvalue(rows, row, field), NULL, 10);
}

static relation relation_at(const PGresult *rows, int i)
{
    return (relation){.name = str_copy(PQgetvalue(rows, i, NAME)),
                      .oid = number_at(rows, i, OID),
                      .root_oid = number_at(rows, i, ROOT_OID),
                      .kind = *PQgetvalue(rows, i, KIND),
                      .file = id_pair(number_at(rows, i, TABLESPACE), number_at(rows, i, NODE)),
                      .is_logged = *PQgetvalue(rows, i, LOGGED) == 't',
                      .is_heap = *PQgetvalue(rows, i, HEAP) == 't',
                      .is_populated = *PQgetvalue(rows, i, POPULATED) == 't',
                      .root = str_copy(PQgetvalue(rows, i, ROOT)),
                      .parent = str_copy(PQgetvalue(rows, i, PARENT)),
                      .bound = str_copy(PQgetvalue(rows, i, BOUND))};
}

err *relations_load(const copy *c, const char *oids, relation_list *out)
{
    AUTO_ROWS PGresult *rows = NULL;
    TRY(session_query(c->session, LIST_RELATIONS, oids ? oids : "", &rows));
    for (int i = 0; i < PQntuples(rows); i++) {
        if (i == 0 || number_at(rows, i, OID) != VEC_LAST(&out->by_name)->oid)
            VEC_PUSH(&out->by_name, relation_at(rows, i));
        if (!PQgetisnull(rows, i, COLUMN_NUMBER))
            VEC_PUSH(&VEC_LAST(&out->by_name)->columns,
                     (column){(int)number_at(rows, i, COLUMN_NUMBER),
                              str_copy(PQgetvalue(rows, i, COLUMN_NAME)),
                              str_copy(PQgetvalue(rows, i, COLUMN_TYPE)),
                              *PQgetvalue(rows, i, COLUMN_GENERATED) == 't'});
    }
    VEC_EACH (r, &out->by_name)
        *ID_MAP_ENSURE(&out->by_oid, r->oid, relation *) = r;
    return NULL;
}

void relations_free(relation_list *list)
{
    VEC_EACH (r, &list->by_name) {
        VEC_EACH (c, &r->columns) {
            free(c->name);
            free(c->type);
        }
        VEC_FREE(&r->columns);
        free(r->name);
        free(r->root);
        free(r->parent);
        free(r->bound);
    }
    VEC_FREE(&list->by_name);
    id_map_free(&list->by_oid, NULL);
}

static int compare_name(const void *name, const void *r)
{
    return strcmp(name, ((const relation *)r)->name);
}

const relation *relation_named(const relation_list *list, const char *name)
{
    return list->by_name.count
               ? bsearch(name, list->by_name.items, list->by_name.count, sizeof(relation), compare_name)
               : NULL;
}

const relation *relation_with_oid(const relation_list *list, uint32_t oid)
{
    relation *const *found = id_map_find(&list->by_oid, oid);
    return found ? *found : NULL;
}

const column *column_named(const relation *r, const char *name)
{
    VEC_EACH (c, &r->columns)
        if (text_equal(c->name, name))
            return c;
    return NULL;
}

void relation_list_columns(const relation *r, column_style style, buf *out)
{
    VEC_EACH (c, &r->columns) {
        if (style == COLUMN_DEFINITIONS)
            buf_printf(out, ", %s %s", c->name, c->type);
        else if (style == COLUMN_NAMES || !c->is_generated)
            buf_printf(out, ", %s", c->name);
    }
}

bool relation_keeps_rows(const relation *before, const relation *after)
{
    VEC_EACH (c, &after->columns) {
        const column *earlier = column_named(before, c->name);
        if (earlier && earlier->number != c->number)
            return false;
    }
    return before->file == after->file;
}

bool relation_lost_column(const relation *before, const relation *after, const column *c)
{
    VEC_EACH (later, &after->columns)
        if (later->number == c->number || text_equal(later->name, c->name))
            return false;
    return before->oid == after->oid;
}

bool relation_keeps_shape(const relation *before, const relation *after)
{
    size_t kept = 0;
    VEC_EACH (c, &before->columns) {
        const column *later = column_named(after, c->name);
        if (later ? !text_equal(later->type, c->type) : !relation_lost_column(before, after, c))
            return false;
        kept += later != NULL;
    }
    return kept == after->columns.count;
}
