/*
 * One statement changes many rows of the catalogs, and people want to read about the statement. So whatever
 * merely comes and goes with a table is left out, as are temporary objects and the server's own.
 *
 * TRUNCATE and a rewrite both give a table a new file. A rewrite fills that file under a temporary table
 * first, or puts it into another tablespace.
 */
#include "wal/read/ddl_events.h"

#include "base/hash.h"
#include "base/text.h"

typedef struct {
    const committed_transaction *t;
    wal_events *events;
    bool with_harmless, drops_a_table;
    /* Sets. */
    id_map rewritten_tables;
    id_map rebuilt;         /* the names of the indexes and constraints that it made */
    id_map explained_nodes; /* those that it made, or that a changed row of pg_class names */
} ddl_reading;

static bool is_dropped(const catalog_change *change)
{
    return change->existed && (!change->exists || (change->after.is_dropped && !change->before.is_dropped));
}

static bool is_index(const catalog_row *row)
{
    return text_equal(catalog_row_noun(row), "index");
}

static uint64_t hash_of_name(const catalog_row *row)
{
    return hash64(row->name, strlen(row->name), id_pair(row->catalog, row->table ? row->table : row->schema));
}

static void survey(ddl_reading *r)
{
    VEC_EACH (change, &r->t->changes) {
        const catalog_row *row = &change->after;
        ID_MAP_ENSURE(&r->explained_nodes, change->before.node, bool);
        ID_MAP_ENSURE(&r->explained_nodes, row->node, bool);
        r->drops_a_table |= is_dropped(change) && catalog_row_is_table(row);
        if (!change->existed && !change->exists)
            ID_MAP_ENSURE(&r->rewritten_tables, catalog_row_rewritten_table(row), bool);
        if (!change->existed && change->exists && (is_index(row) || row->catalog == PG_CONSTRAINT))
            ID_MAP_ENSURE(&r->rebuilt, hash_of_name(row), bool);
    }
    VEC_EACH (done, &r->t->work)
        if (done->created)
            ID_MAP_ENSURE(&r->explained_nodes, done->file.node, bool);
}

static const catalog_row *row_in(const ddl_reading *r, uint32_t database, int kept, uint32_t oid)
{
    return known_database_row(follower_database(r->t->catalogs, database), kept, oid);
}

/* The OID of the relation that the object is part of; 0 if none. */
static uint32_t owner_of(const ddl_reading *r, const catalog_row *row)
{
    const catalog_change *index =
        is_index(row) ? catalog_changes_find(&r->t->changes, PG_INDEX, row->oid) : NULL;
    return index ? index->after.table : row->catalog == PG_INHERITS ? row->oid : row->table;
}

/* Only the server can make a schema whose name starts so. */
static bool is_servers(const ddl_reading *r, uint32_t database, const catalog_row *row)
{
    const catalog_row *schema =
        row->catalog == PG_NAMESPACE ? row : row_in(r, database, KEPT_SCHEMAS, row->schema);
    return row->is_temporary || row->kind == 't' || (row->catalog == PG_CLASS && row->oid < FIRST_USER_OID) ||
           (schema && text_starts_with(schema->name, "pg_"));
}

static bool is_worth_telling(const ddl_reading *r, const catalog_change *change)
{
    const catalog_row *row = &change->before;
    uint32_t owner_oid = owner_of(r, row);
    const catalog_row *owner = row_in(r, change->database, KEPT_RELATIONS, owner_oid);
    const catalog_change *with_owner = catalog_changes_find(&r->t->changes, PG_CLASS, owner_oid);
    if ((!change->existed && !change->exists) || is_servers(r, change->database, row) ||
        (owner && is_servers(r, change->database, owner)) ||
        (with_owner && !(with_owner->existed && with_owner->exists)))
        return false;
    /* REINDEX CONCURRENTLY goes through these names, and ALTER COLUMN TYPE makes what it drops again. */
    if (is_index(row) && (strstr(row->name, "_ccold") || strstr(row->name, "_ccnew")))
        return false;
    return !is_dropped(change) ||
           !(id_map_find(&r->rebuilt, hash_of_name(row)) || (row->kind == 'S' && r->drops_a_table));
}

/* Takes over `object`, which may be NULL. */
static wal_event *tell(ddl_reading *r, const catalog_change *change, const char *kind, char *object)
{
    const catalog_row *row = &change->before;
    uint32_t database = row->catalog == PG_DATABASE ? row->oid : change->database;
    wal_event *event = events_of_kind(r->events, r->t, database, kind);
    const catalog_row *owner = row_in(r, change->database, KEPT_RELATIONS, owner_of(r, row));
    const catalog_row *relation = owner ? owner : row->catalog == PG_CLASS ? row : NULL;
    if (object)
        strings_add(&event->objects, object);
    if (relation && catalog_row_is_table(relation))
        event_add_table(event, r->t->catalogs, relation);
    else if (relation)
        strings_add(&event->related, event_name_of(r->t->catalogs, change->database, relation));
    return event;
}

static void tell_inheritance(ddl_reading *r, const catalog_change *change)
{
    const catalog_row *child = row_in(r, change->database, KEPT_RELATIONS, change->after.oid);
    const catalog_row *parent = row_in(r, change->database, KEPT_RELATIONS, change->before.table);
    if (!child || !parent || !catalog_row_is_table(child) || (change->exists && !r->with_harmless))
        return;
    AUTO_FREE char *name = event_name_of(r->t->catalogs, change->database, child);
    AUTO_FREE char *parent_name = event_name_of(r->t->catalogs, change->database, parent);
    tell(r, change, change->exists ? "alter" : "detach",
         str_format(change->exists ? "table %s under %s" : "%s from %s", name, parent_name));
}

static void tell_object(ddl_reading *r, const catalog_change *change, const char *noun)
{
    const catalog_row *before = &change->before, *after = &change->after;
    bool is_table = catalog_row_is_table(before), stays = change->existed && !is_dropped(change);
    bool has_new_file = stays && is_table && before->node != after->node;
    bool is_renamed = stays && !is_index(before) && before->catalog != PG_CONSTRAINT &&
                      (before->schema != after->schema || !text_equal(before->name, after->name));
    AUTO_FREE char *name = event_name_of(r->t->catalogs, change->database, change->existed ? before : after);
    if (is_dropped(change) && is_table)
        tell(r, change, "drop", NULL);
    else if (is_dropped(change) && before->catalog != PG_DATABASE)
        tell(r, change, label_of("drop_%s", noun).text, str_copy(name));
    if (has_new_file) {
        bool is_copied =
            id_map_find(&r->rewritten_tables, after->oid) || before->tablespace != after->tablespace;
        tell(r, change, is_copied ? "rewrite" : "truncate", NULL);
    }
    if (is_renamed) {
        AUTO_FREE char *new_name = event_name_of(r->t->catalogs, change->database, after);
        wal_event *event = tell(r, change, "rename", str_format("%s %s to %s", noun, name, new_name));
        if (before->catalog == PG_CLASS)
            strings_add(&event->related, str_copy(new_name));
    }
    if (r->with_harmless && !is_dropped(change) && !has_new_file && !is_renamed)
        tell(r, change, change->existed ? "alter" : "create", str_format("%s %s", noun, name));
}

/* For want of the rows themselves: TRUNCATE removes none from pg_class, and a rewrite as many as it adds. */
static const char *guess_kind(const committed_transaction *t)
{
    bool created = false;
    int64_t growth = 0;
    uint64_t deleted = 0;
    VEC_EACH (done, &t->work) {
        created |= done->created;
        if (follower_catalog_of(t->catalogs, done->file) == PG_CLASS) {
            growth += done->growth;
            deleted += done->deleted;
        }
    }
    return !created || growth < 0 ? "drop" : deleted == 0 ? "truncate" : "rewrite";
}

/* The commit lists every file that goes, so a table is not missed because its row was. */
static void tell_other_files(ddl_reading *r)
{
    const char *kind = guess_kind(r->t);
    for (wire dropped = r->t->end.dropped; dropped.left > 0;) {
        relation_id file = wal_record_next_dropped(&dropped);
        if (!id_map_find(&r->explained_nodes, file.node) &&
            event_file_role(r->t->catalogs, file) == FILE_OF_TABLE)
            event_add_file(events_of_kind(r->events, r->t, file.database, kind), r->t->catalogs, file);
    }
}

static void tell_dropped_database(ddl_reading *r, uint32_t database)
{
    wal_event *event = events_of_kind(r->events, r->t, database, "drop_database");
    ID_MAP_EACH (slot, &follower_database(r->t->catalogs, database)->rows[KEPT_RELATIONS])
        if (catalog_row_is_table(slot->value) && !is_servers(r, database, slot->value))
            strings_add(&event->related, event_name_of(r->t->catalogs, database, slot->value));
}

static void tell_changes(ddl_reading *r, bool of_tables)
{
    VEC_EACH (change, &r->t->changes) {
        const char *noun = catalog_row_noun(&change->before);
        if (catalog_row_is_table(&change->before) != of_tables || !is_worth_telling(r, change))
            continue;
        if (change->before.catalog == PG_INHERITS)
            tell_inheritance(r, change);
        else if (noun)
            tell_object(r, change, noun);
    }
}

void ddl_events_add(const committed_transaction *t, bool with_harmless, wal_events *events)
{
    ddl_reading r = {t, events, with_harmless};
    VEC_EACH (done, &t->work)
        if (done->drops_database)
            tell_dropped_database(&r, done->file.database);
    if (t->changes.count == 0 && t->end.dropped.left == 0)
        return;
    survey(&r);
    tell_changes(&r, true);
    tell_other_files(&r);
    tell_changes(&r, false);
    id_map_free(&r.rewritten_tables, NULL);
    id_map_free(&r.rebuilt, NULL);
    id_map_free(&r.explained_nodes, NULL);
}
