/*
 * What a transaction did is spread over many records, and counts only if it commits. Chunks of WAL are read
 * in parallel. Each sums up the changes to rows in tallies, and keeps the few records that must be taken in
 * order: those that end a transaction or change a catalog. The chunks are then merged one after another.
 *
 * Which files are catalogs can itself change, and a chunk may have too many such records to keep. In both
 * cases the merge reads the rest of that chunk again, and takes each record as it comes.
 */
#include "wal/read/transactions.h"

#include "postgres/page_image.h"
#include "postgres/version_check.h"
#include "wal/read/search.h"

/* Short transactions take about as much memory here as they do of the WAL, so chunks are small. */
#define CHUNK_SEGMENTS 2
/* A tally that is no longer among these gets a second, and the two are added up at the commit. */
#define RECENT_TALLIES 4099
#define MOST_CATALOG_BYTES (8 * MIB)
/* The rows of a copied table are counted in this many pages. Beyond them it is enough that it is large. */
#define COUNTED_PAGES 256
#define ROWS_PER_UNCOUNTED_PAGE 50

typedef struct {
    tallies work;
    uint32_t recent[RECENT_TALLIES]; /* places in `work`, by a hash of xid and node */
    id_map files, databases;         /* the sets of those that it touches */
    VEC(wal_record) records;         /* whose bodies follow each other in `bodies` */
    buf bodies;
    size_t catalog_bytes;
    bool is_overfull; /* later records were not kept */
    size_t catalogs_noticed;
    lsn first, last; /* where its first and last records start */
    int server_version;
} chunk_findings;

typedef struct {
    const wal_path *path;
    const transaction_visitor *visitor;
    catalog_follower catalogs;
    id_map open; /* of tallies, by xid */
    lsn next;    /* records before it have been taken */
} merger;

static tally *tally_for(chunk_findings *found, uint32_t xid, relation_id file)
{
    uint32_t *place = &found->recent[id_pair(xid, file.node) % RECENT_TALLIES];
    tally *t = *place < found->work.count ? &found->work.items[*place] : NULL;
    if (t && t->xid == xid && t->file.node == file.node && t->file.database == file.database)
        return t;
    *place = (uint32_t)found->work.count;
    VEC_PUSH(&found->work, (tally){.xid = xid, .file = file});
    return VEC_LAST(&found->work);
}

static void count_change(tally *t, heap_change *change, lsn position)
{
    bool is_update = change->action == HEAP_UPDATES || change->action == HEAP_MOVES_AWAY;
    t->growth += (int64_t)change->new_count - (change->action != HEAP_INSERTS);
    if (is_update || change->action == HEAP_DELETES) {
        *(is_update ? &t->updated : &t->deleted) += 1;
        t->last_change = position;
        t->repeats +=
            change->old.block == t->last_written.block && change->old.place == t->last_written.place;
        t->farthest = (row_address){MAX(t->farthest.block, change->old.block),
                                    MAX(t->farthest.place, change->old.place)};
    }
    if (change->new_count > 0)
        t->last_written = heap_change_next_row(change).at;
}

static int64_t copied_rows(const block_contents *block)
{
    uint8_t page[PG_PAGE_SIZE];
    int64_t rows = 0;
    heap_row row;
    if (block->at.block >= COUNTED_PAGES || !page_image_restore(block, page))
        return ROWS_PER_UNCOUNTED_PAGE;
    for (size_t place = 1; place <= heap_page_places(page); place++)
        rows += heap_page_row(page, place, &row) && row.inserter != XID_NONE && row.deleter == XID_NONE;
    return rows;
}

static void note_pages(chunk_findings *found, const wal_record *record, const record_contents *contents)
{
    heap_change change;
    for (const block_contents *b = contents->blocks; b < contents->blocks + contents->count; b++) {
        size_t known = found->files.count;
        ID_MAP_ENSURE(&found->files, id_pair(b->at.relation.database, b->at.relation.node), bool);
        if (found->files.count > known)
            ID_MAP_ENSURE(&found->databases, b->at.relation.database, bool);
        if (record->xid && b->at.fork == 0 && wal_record_copies_pages(record))
            tally_for(found, record->xid, b->at.relation)->growth += copied_rows(b);
    }
    if (record->xid && heap_change_parse(record, contents, &change))
        count_change(tally_for(found, record->xid, change.relation), &change, record->start);
}

static const record_contents *heap_contents(const wal_record *record, record_contents *room)
{
    return wal_record_may_touch_heap(record) && wal_record_contents(record, room) ? room : NULL;
}

static void keep(chunk_findings *found, const wal_record *record)
{
    if (found->is_overfull)
        return;
    VEC_PUSH(&found->records, *record);
    buf_append(&found->bodies, record->body, record->body_kept);
}

static err *note_record(const void *context, void *state, const wal_record *record)
{
    const merger *m = context;
    const catalog_follower *catalogs = &m->catalogs;
    chunk_findings *found = state;
    record_contents room;
    const record_contents *contents = heap_contents(record, &room);
    relation_id file = {0};
    transaction_end ended;
    char name[RESTORE_POINT_NAME_SIZE];
    if (!found->first) {
        TRY(version_check_wal(record->magic));
        found->first = record->start;
        found->server_version = wal_record_server_version(record);
        found->catalogs_noticed = catalogs->noticed.count;
    }
    found->last = record->start;
    if (contents)
        note_pages(found, record, contents);
    else if (record->xid && wal_record_creates_relation(record, &file))
        tally_for(found, record->xid, file)->created = true;
    else if (record->xid && wal_record_drops_database(record, &file.database))
        tally_for(found, record->xid, file)->drops_database = true;

    if (wal_record_transaction_end(record, &ended)) {
        ID_MAP_ENSURE(&found->databases, ended.database, bool);
        keep(found, record);
    } else if (wal_record_restore_point(record, &ended.time, name)) {
        keep(found, record);
    } else if (follower_needs(catalogs, record, contents)) {
        found->catalog_bytes += record->body_kept;
        found->is_overfull = found->catalog_bytes > MIN(MOST_CATALOG_BYTES, m->path->tree->segment_size);
        keep(found, record);
    }
    return NULL;
}

static void free_findings(void *state)
{
    chunk_findings *found = state;
    VEC_FREE(&found->work);
    VEC_FREE(&found->records);
    buf_free(&found->bodies);
    id_map_free(&found->files, NULL);
    id_map_free(&found->databases, NULL);
}

static void free_tallies(void *work)
{
    VEC_FREE((tallies *)work);
}

static void collect(merger *m, uint32_t xid, tallies *into)
{
    tallies *work = id_map_find(&m->open, xid);
    if (!work)
        return;
    VEC_EACH (t, work)
        VEC_PUSH(into, *t);
    free_tallies(work);
    id_map_remove(&m->open, xid);
}

static int compare_files(const void *a, const void *b)
{
    const relation_id *left = &((const tally *)a)->file, *right = &((const tally *)b)->file;
    return COMPARE(id_pair(left->database, left->node), id_pair(right->database, right->node));
}

static void join_tallies(tallies *work)
{
    size_t count = 0;
    VEC_SORT(work, compare_files);
    VEC_EACH (t, work) {
        tally *sum = count > 0 ? &work->items[count - 1] : NULL;
        if (!sum || compare_files(sum, t) != 0) {
            work->items[count++] = *t;
            continue;
        }
        sum->deleted += t->deleted;
        sum->updated += t->updated;
        sum->repeats += t->repeats;
        sum->last_change = MAX(sum->last_change, t->last_change);
        sum->growth += t->growth;
        sum->farthest = (row_address){MAX(sum->farthest.block, t->farthest.block),
                                      MAX(sum->farthest.place, t->farthest.place)};
        sum->created |= t->created;
        sum->drops_database |= t->drops_database;
    }
    work->count = count;
}

static err *commit(merger *m, committed_transaction *t)
{
    join_tallies(&t->work);
    TRY(m->visitor->commit(m->visitor->context, t));
    VEC_EACH (done, &t->work) {
        if (done->drops_database)
            follower_drop_database(t->catalogs, done->file.database);
        else if (done->growth != 0)
            known_database_grow(follower_database(t->catalogs, done->file.database), t->catalogs->source,
                                done->file.node, done->growth, t->position);
    }
    follower_commit(t->catalogs, &t->end, &t->changes);
    return NULL;
}

static err *end_transaction(merger *m, const transaction_end *ended, lsn position)
{
    committed_transaction t = {.end = *ended, .position = position, .catalogs = &m->catalogs};
    collect(m, ended->xid, &t.work);
    for (wire others = ended->subtransactions; others.left > 0;)
        collect(m, (uint32_t)wire_get(&others, 4), &t.work);
    follower_end(&m->catalogs, ended, &t.changes);
    err *e = ended->committed ? commit(m, &t) : NULL;
    VEC_FREE(&t.work);
    VEC_FREE(&t.changes);
    return e;
}

static err *take_record(void *context, const wal_record *record)
{
    merger *m = context;
    transaction_end ended;
    record_contents room;
    char name[RESTORE_POINT_NAME_SIZE];
    if (record->start < m->next)
        return NULL;
    m->next = record->start + 1;
    if (wal_record_transaction_end(record, &ended))
        return end_transaction(m, &ended, record->start);
    if (wal_record_restore_point(record, &ended.time, name))
        return m->visitor->restore_point(m->visitor->context, name, ended.time, record->start);
    if (follower_needs(&m->catalogs, record, heap_contents(record, &room)))
        follower_apply(&m->catalogs, record);
    return NULL;
}

/* Whether it passed over the records of a file that has since proved to be a catalog. */
static bool missed_a_catalog(const merger *m, chunk_findings *found)
{
    for (; found->catalogs_noticed < m->catalogs.noticed.count; found->catalogs_noticed++)
        if (id_map_find(&found->files, m->catalogs.noticed.items[found->catalogs_noticed]))
            return true;
    return false;
}

static err *merge_findings(void *context, void *state)
{
    merger *m = context;
    chunk_findings *found = state;
    if (!found->first)
        return NULL;
    m->catalogs.server_version = found->server_version;
    ID_MAP_EACH (database, &found->databases)
        follower_database(&m->catalogs, (uint32_t)database->id);
    VEC_EACH (t, &found->work) {
        tallies *work = ID_MAP_ENSURE(&m->open, t->xid, tallies);
        VEC_PUSH(work, *t);
    }
    const uint8_t *body = (const uint8_t *)found->bodies.data;
    for (size_t i = 0; i < found->records.count && !missed_a_catalog(m, found); i++) {
        wal_record *record = &found->records.items[i];
        record->body = body;
        body += record->body_kept;
        TRY(take_record(m, record));
    }
    if (!found->is_overfull && !missed_a_catalog(m, found))
        return NULL;
    return replay_records(m->path, MAX(found->first, m->next), found->last + 1,
                          &(wal_visitor){take_record, m, WAL_RECORD_KEEP});
}

err *transactions_scan(const wal_path *path, lsn from, lsn until, catalog_source *source,
                       const transaction_visitor *visitor)
{
    merger m = {path, visitor, {source}};
    err *e = wal_scan_run(path, from, until,
                          &(wal_scan){.activity = "reading WAL",
                                      .largest_chunk = CHUNK_SEGMENTS,
                                      .state_size = sizeof(chunk_findings),
                                      .context = &m,
                                      .visit = note_record,
                                      .merge = merge_findings,
                                      .free_state = free_findings});
    id_map_free(&m.open, free_tallies);
    follower_free(&m.catalogs);
    return e;
}
