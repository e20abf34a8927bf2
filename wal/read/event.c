#include "wal/read/event.h"

#include "base/text.h"
#include "postgres/sql_names.h"

#define PUBLIC_SCHEMA 2200
/* Bounds the walk through parents, which a damaged catalog could lead in a circle. */
#define MOST_ANCESTORS 64

static const char *noted_name(const catalog_follower *f, uint32_t database, uint32_t node, char *kind)
{
    return f->source->noted_name(f->source->context, database, node, kind);
}

static const catalog_row *database_row(catalog_follower *f, uint32_t database)
{
    return known_database_row(follower_database(f, 0), KEPT_DATABASES, database);
}

wal_event *events_of_kind(wal_events *events, const committed_transaction *t, uint32_t database,
                          const char *kind)
{
    VEC_EACH (event, events)
        if (event->database_oid == database && text_equal(event->kind.text, kind))
            return event;
    const catalog_row *row = database_row(t->catalogs, database);
    const char *name = row ? row->name : database ? noted_name(t->catalogs, database, 0, &(char){0}) : NULL;
    VEC_PUSH(events, (wal_event){label_of("%s", kind), t->end.time, t->end.xid, t->position,
                                 .database_oid = database, .database = str_copy(name)});
    return VEC_LAST(events);
}

void events_free(wal_events *events)
{
    VEC_EACH (event, events) {
        VEC_EACH (table, &event->tables) {
            free(table->name);
            free(table->parent);
        }
        VEC_FREE(&event->tables);
        strings_free(&event->objects);
        strings_free(&event->related);
        free(event->database);
    }
    VEC_FREE(events);
}

static void append_name(buf *out, catalog_follower *f, uint32_t database, const catalog_row *row)
{
    const catalog_row *home = database_row(f, database);
    const catalog_row *schema = known_database_row(follower_database(f, database), KEPT_SCHEMAS, row->schema);
    const char *noted = !schema && row->node ? noted_name(f, database, row->node, &(char){0}) : NULL;
    AUTO_DOTTED_NAME dotted_name earlier = dotted_name_parse(noted ? noted : "");
    if (schema)
        sql_name_append(out, schema->name, home ? home->encoding : 0);
    else if (earlier.count > 1 || row->schema == PUBLIC_SCHEMA)
        sql_name_append(out, row->schema == PUBLIC_SCHEMA ? "public" : earlier.parts[0].text, 0);
    buf_puts(out, out->length > 0 ? "." : "");
    sql_name_append(out, row->name, home ? home->encoding : 0);
}

char *event_name_of(catalog_follower *f, uint32_t database, const catalog_row *row)
{
    buf name = {0};
    catalog_row own = *row;
    const catalog_row *table = known_database_row(follower_database(f, database), KEPT_RELATIONS, row->table);
    if (table) {
        append_name(&name, f, database, table);
        own.schema = 0;
    }
    append_name(&name, f, database, &own);
    return buf_take(&name);
}

static void add_ancestors(wal_event *event, catalog_follower *f, uint32_t oid)
{
    const known_database *d = follower_database(f, event->database_oid);
    uint32_t line[MOST_ANCESTORS] = {oid};
    for (size_t i = 0, count = 1; i < count; i++) {
        const catalog_row *parent = NULL;
        for (uint32_t n = 1; count < MOST_ANCESTORS && (parent = known_database_parent(d, line[i], n)); n++) {
            line[count++] = parent->oid;
            strings_add(&event->related, event_name_of(f, event->database_oid, parent));
        }
    }
}

event_table *event_add_table(wal_event *event, catalog_follower *f, const catalog_row *table)
{
    VEC_EACH (added, &event->tables)
        if (added->oid == table->oid)
            return added;
    size_t parent = event->related.count;
    add_ancestors(event, f, table->oid);
    VEC_PUSH(&event->tables,
             (event_table){event_name_of(f, event->database_oid, table),
                           str_copy(parent < event->related.count ? event->related.items[parent] : NULL),
                           table->oid, table->node});
    return VEC_LAST(&event->tables);
}

file_role event_file_role(catalog_follower *f, relation_id file)
{
    const known_database *d = follower_database(f, file.database);
    uint32_t oid = known_database_oid_of_node(d, file.node);
    if (file.database == 0 || file.node < FIRST_USER_OID || (oid && oid < FIRST_USER_OID))
        return FILE_WITHOUT_ROWS;
    const catalog_row *row = known_database_row(d, KEPT_RELATIONS, oid);
    catalog_row noted = {.kind = 'r'};
    if (!row)
        noted_name(f, file.database, file.node, &noted.kind);
    row = row ? row : &noted;
    return row->kind == 't' ? FILE_OF_TOAST : catalog_row_is_table(row) ? FILE_OF_TABLE : FILE_WITHOUT_ROWS;
}

event_table *event_add_file(wal_event *event, catalog_follower *f, relation_id file)
{
    const known_database *d = follower_database(f, file.database);
    const catalog_row *row = known_database_row(d, KEPT_RELATIONS, known_database_oid_of_node(d, file.node));
    if (row && row->kind == 't')
        row = known_database_toast_owner(d, row->oid);
    if (row)
        return event_add_table(event, f, row);
    const char *name = noted_name(f, file.database, file.node, &(char){0});
    VEC_EACH (added, &event->tables)
        if (name && text_equal(added->name, name))
            return added;
    VEC_PUSH(&event->tables, (event_table){str_copy(name), .node = file.node});
    return VEC_LAST(&event->tables);
}
