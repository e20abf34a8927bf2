/*
 * The WAL knows tables only by the numbers of their files, but it also holds every change to the catalogs
 * that give them names. Three rules turn those changes into the state at each commit.
 *
 * - A record changes places in a page at once (catalog_pages.h), but changes objects only when its
 *   transaction commits (known_database.h).
 * - A database starts from its files in the backup. Where those are missing, as for a database that the WAL
 *   itself copies, or where some WAL since the backup is not read, every whole page in the WAL is taken as
 *   news of the rows on it.
 * - A catalog's file has the catalog's OID for its number until VACUUM FULL moves it. The new file is known
 *   before it is filled, from the temporary table that first owns it.
 */
#include "wal/read/catalog_follower.h"

#include "postgres/page_image.h"

#define DEFAULT_TEMPLATE 1

static void notice_catalog(catalog_follower *f, uint32_t database, uint32_t catalog, uint32_t node)
{
    uint64_t file = id_pair(database, node);
    if (node < FIRST_USER_OID || !system_catalog_is_read(catalog))
        return;
    if (!id_map_find(&f->moved_catalogs, file))
        VEC_PUSH(&f->noticed, file);
    *ID_MAP_ENSURE(&f->moved_catalogs, file, system_catalog) = catalog;
}

system_catalog follower_catalog_of(const catalog_follower *f, relation_id file)
{
    if (file.node < FIRST_USER_OID)
        return system_catalog_is_read(file.node) ? file.node : 0;
    const system_catalog *moved = id_map_find(&f->moved_catalogs, id_pair(file.database, file.node));
    return moved ? *moved : 0;
}

static void put_row(catalog_follower *f, known_database *d, const catalog_row *row)
{
    known_database_put(d, row);
    notice_catalog(f, d->oid, row->oid, row->node);
}

static void take_map(catalog_follower *f, known_database *d, const buf *map)
{
    uint32_t oid = 0, node = 0;
    for (size_t cursor = 0; catalog_map_next(map, &cursor, &oid, &node);) {
        known_database_place(d, oid, node);
        notice_catalog(f, d->oid, oid, node);
    }
}

static void defer(catalog_follower *f, uint32_t xid, const catalog_change *change)
{
    catalog_changes *changes = ID_MAP_ENSURE(&f->uncommitted, xid, catalog_changes);
    VEC_PUSH(changes, *change);
}

static catalog_row parse(const catalog_follower *f, system_catalog catalog, row_head head)
{
    return catalog_row_parse(catalog, f->server_version, head.bytes);
}

static bool load_catalog(catalog_follower *f, known_database *d, system_catalog catalog)
{
    AUTO_BUF buf pages = {0};
    heap_row found;
    if (!catalog_source_read_catalog(f->source, d->oid, known_database_catalog_node(d, catalog), &pages))
        return false;
    for (size_t cursor = 0; heap_next_row(&pages, &cursor, &found);) {
        catalog_row row = parse(f, catalog, row_head_of(&found));
        transaction_fate written = catalog_source_fate(f->source, found.inserter);
        transaction_fate removed = catalog_source_fate(f->source, found.deleter);
        if (written == FATE_COMMITTED && removed != FATE_COMMITTED)
            put_row(f, d, &row);
        else if (written == FATE_RUNNING && removed == FATE_ABORTED)
            defer(f, found.inserter, &(catalog_change){d->oid, .exists = true, .after = row});
    }
    return true;
}

static known_database *empty_database(catalog_follower *f, uint32_t oid)
{
    known_database *d = ID_MAP_ENSURE(&f->databases, oid, known_database);
    d->oid = oid;
    known_database_clear(d);
    return d;
}

known_database *follower_database(catalog_follower *f, uint32_t oid)
{
    known_database *d = id_map_find(&f->databases, oid);
    if (d)
        return d;
    d = empty_database(f, oid);
    AUTO_BUF buf map = {0};
    if (!f->source->read_in_database(f->source->context, oid, CATALOG_MAP_NAME, PG_PAGE_SIZE, &map))
        return d;
    take_map(f, d, &map);
    d->is_from_backup = oid == 0 ? load_catalog(f, d, PG_DATABASE)
                                 : load_catalog(f, d, PG_CLASS) && load_catalog(f, d, PG_NAMESPACE) &&
                                       load_catalog(f, d, PG_INHERITS);
    return d;
}

/* With `template` 0, the WAL holds the pages but does not say whose they are, so any catalog may be next. */
static void create_database(catalog_follower *f, uint32_t oid, uint32_t template)
{
    const known_database *from = follower_database(f, template ? template : DEFAULT_TEMPLATE);
    known_database *d = empty_database(f, oid);
    if (template)
        known_database_copy(from, d);
    for (size_t i = 0, count = f->noticed.count; i < count; i++) {
        uint64_t file = f->noticed.items[i];
        const system_catalog *catalog = id_map_find(&f->moved_catalogs, file);
        if (catalog && (template ? file >> 32 == template : file >> 32 != 0))
            notice_catalog(f, oid, *catalog, (uint32_t)file);
    }
}

static bool has_committed(const catalog_follower *f, const wal_record *record, uint32_t xid)
{
    return xid != XID_NONE && xid != record->xid && !id_map_find(&f->uncommitted, xid) &&
           !id_map_find(&f->aborted, xid);
}

static void take_page(catalog_follower *f, const wal_record *record, const block_contents *block)
{
    system_catalog catalog = block->at.fork == 0 ? follower_catalog_of(f, block->at.relation) : 0;
    uint8_t page[PG_PAGE_SIZE];
    heap_row found;
    if (!catalog || (block->image.left == 0 && !block->starts_anew))
        return;
    known_database *d = follower_database(f, block->at.relation.database);
    bool has_image = page_image_restore(block, page);
    catalog_pages_replace(&d->pages, block->at.relation.node, block->at.block, has_image ? page : NULL);
    if (!has_image || (d->is_from_backup && record->start >= f->source->start))
        return;
    for (size_t place = 1; place <= heap_page_places(page); place++) {
        if (heap_page_row(page, place, &found) && has_committed(f, record, found.inserter) &&
            !has_committed(f, record, found.deleter)) {
            catalog_row row = parse(f, catalog, row_head_of(&found));
            put_row(f, d, &row);
        }
    }
}

/* Unless full_page_writes is off, the WAL has shown the page since the backup began. */
static row_head old_row(catalog_follower *f, known_database *d, const heap_change *change, lsn position)
{
    uint32_t node = change->relation.node;
    if (catalog_pages_get(&d->pages, node, change->old).length == 0 && position >= f->source->start &&
        !id_map_find(&d->completed_nodes, node)) {
        AUTO_BUF buf file = {0};
        ID_MAP_ENSURE(&d->completed_nodes, node, bool);
        if (catalog_source_read_catalog(f->source, d->in_backup, node, &file))
            catalog_pages_complete(&d->pages, node, &file);
    }
    return catalog_pages_get(&d->pages, node, change->old);
}

static void note_change(catalog_follower *f, const wal_record *record, const heap_change *change,
                        const row_head *old, const row_head *new)
{
    system_catalog catalog = follower_catalog_of(f, change->relation);
    catalog_change noted = {change->relation.database, record->start, change->action != HEAP_INSERTS,
                            new != NULL};
    /* A table's columns go with it, and a dropped column keeps its row. */
    if ((new ? new : old)->length == 0 || (catalog == PG_ATTRIBUTE && !new))
        return;
    noted.after = parse(f, catalog, new ? *new : *old);
    noted.before = old->length > 0 ? parse(f, catalog, *old) : noted.after;
    if (!noted.after.is_implied)
        defer(f, record->xid, &noted);
    const catalog_row *row = &noted.after;
    if (!noted.existed)
        notice_catalog(f, row->is_shared ? 0 : noted.database, catalog_row_rewritten_table(row),
                       row->node ? row->node : row->oid);
}

static void take_rows(catalog_follower *f, const wal_record *record, heap_change *change, bool has_image)
{
    known_database *d = follower_database(f, change->relation.database);
    row_head old = change->action == HEAP_INSERTS ? (row_head){0} : old_row(f, d, change, record->start);
    if (change->new_count == 0)
        note_change(f, record, change, &old, NULL);
    for (size_t i = 0; i < change->new_count; i++) {
        written_row row = heap_change_next_row(change);
        row_head new = has_image ? catalog_pages_get(&d->pages, change->relation.node, row.at)
                                 : row_head_written(&row, &old);
        catalog_pages_put(&d->pages, change->relation.node, row.at, &new);
        note_change(f, record, change, &old, &new);
    }
}

bool follower_needs(const catalog_follower *f, const wal_record *record, const record_contents *contents)
{
    uint32_t database = 0;
    relation_id file;
    wire map;
    for (size_t i = 0; contents && i < contents->count; i++)
        if (follower_catalog_of(f, contents->blocks[i].at.relation))
            return true;
    return wal_record_creates_database(record, &database) || wal_record_creates_main_fork(record, &file) ||
           wal_record_maps_catalogs(record, &database, &map);
}

void follower_apply(catalog_follower *f, const wal_record *record)
{
    uint32_t database = 0, template = 0;
    record_contents contents;
    heap_change change;
    relation_id file;
    wire map;
    if (wal_record_copies_database(record, &database, &template) ||
        wal_record_creates_database(record, &database)) {
        /* A database that moves to another tablespace is copied from itself. */
        if (database != (template ? template : DEFAULT_TEMPLATE))
            create_database(f, database, template);
    } else if (wal_record_maps_catalogs(record, &database, &map)) {
        take_map(f, follower_database(f, database), &(buf){(char *)map.at, map.left});
    } else if (wal_record_creates_main_fork(record, &file)) {
        known_database_start_size(follower_database(f, file.database), file.node);
    } else if (wal_record_contents(record, &contents)) {
        for (size_t i = 0; i < contents.count; i++)
            take_page(f, record, &contents.blocks[i]);
        if (heap_change_parse(record, &contents, &change) && follower_catalog_of(f, change.relation))
            take_rows(f, record, &change, contents.blocks[0].image.left > 0);
    }
}

static int compare_objects(const void *a, const void *b)
{
    const catalog_row *left = &((const catalog_change *)a)->after,
                      *right = &((const catalog_change *)b)->after;
    return left->catalog != right->catalog ? COMPARE(left->catalog, right->catalog)
                                           : COMPARE(catalog_row_key(left), catalog_row_key(right));
}

static int compare_changes(const void *a, const void *b)
{
    int order = compare_objects(a, b);
    return order ? order
                 : COMPARE(((const catalog_change *)a)->position, ((const catalog_change *)b)->position);
}

const catalog_change *catalog_changes_find(const catalog_changes *changes, system_catalog catalog,
                                           uint32_t oid)
{
    return changes->count == 0 ? NULL
                               : bsearch(&(catalog_change){.after = {catalog, oid}}, changes->items,
                                         changes->count, sizeof(catalog_change), compare_objects);
}

static void free_changes(void *changes)
{
    VEC_FREE((catalog_changes *)changes);
}

static void collect(catalog_follower *f, uint32_t xid, bool committed, catalog_changes *out)
{
    catalog_changes *changes = id_map_find(&f->uncommitted, xid);
    if (!changes)
        return;
    if (!committed)
        ID_MAP_ENSURE(&f->aborted, xid, bool);
    VEC_EACH (change, changes) {
        if (committed && change->position == 0)
            put_row(f, follower_database(f, change->database), &change->after);
        else if (committed)
            VEC_PUSH(out, *change);
    }
    free_changes(changes);
    id_map_remove(&f->uncommitted, xid);
}

static void join_versions(catalog_changes *changes)
{
    size_t count = 0;
    VEC_SORT(changes, compare_changes);
    VEC_EACH (change, changes) {
        catalog_change *last = count > 0 ? &changes->items[count - 1] : NULL;
        if (last && compare_objects(last, change) == 0) {
            last->exists = change->exists;
            last->after = change->after;
            last->last_position = change->position;
        } else {
            changes->items[count++] = *change;
        }
    }
    changes->count = count;
}

void follower_end(catalog_follower *f, const transaction_end *ended, catalog_changes *out)
{
    collect(f, ended->xid, ended->committed, out);
    for (wire others = ended->subtransactions; others.left > 0;)
        collect(f, (uint32_t)wire_get(&others, 4), ended->committed, out);
    join_versions(out);
    VEC_EACH (change, out) {
        known_database *d = follower_database(f, change->database);
        if (change->exists)
            put_row(f, d, &change->after);
        if (change->existed)
            put_row(f, d, &change->before);
    }
}

void follower_commit(catalog_follower *f, const transaction_end *ended, const catalog_changes *changes)
{
    VEC_EACH (change, changes) {
        known_database *d = follower_database(f, change->database);
        if (change->exists)
            put_row(f, d, &change->after);
        else
            known_database_remove(d, &change->after);
    }
    for (wire dropped = ended->dropped; dropped.left > 0;) {
        relation_id file = wal_record_next_dropped(&dropped);
        known_database_forget_node(follower_database(f, file.database), file.node);
        id_map_remove(&f->moved_catalogs, id_pair(file.database, file.node));
    }
}

static void free_database(void *database)
{
    known_database_clear(database);
}

void follower_drop_database(catalog_follower *f, uint32_t oid)
{
    empty_database(f, oid);
    id_map_remove(&f->databases, oid);
}

void follower_free(catalog_follower *f)
{
    id_map_free(&f->databases, free_database);
    id_map_free(&f->uncommitted, free_changes);
    id_map_free(&f->aborted, NULL);
    id_map_free(&f->moved_catalogs, NULL);
    VEC_FREE(&f->noticed);
}
