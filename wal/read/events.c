/*
 * Finds drops, truncations, large changes and restore points in a stretch of WAL.
 *
 * What a transaction did is spread over many records, and counts only if it commits. Chunks of WAL are read
 * in parallel, each into tallies by transaction and relation, and a list of the transactions that end in it.
 * The chunks are then merged in order, and a transaction's tallies are reported at its commit.
 */
#include "wal/read/events.h"

#include <search.h>

#include "wal/read/search.h"

/* Relations below this are the system catalogs. pg_class keeps this file number unless it is rewritten. */
#define FIRST_USER_NODE 16384
#define PG_CLASS_NODE 1259
/*
 * Transactions interleave, so a record is matched against this many of the latest tallies before it gets a
 * new one.
 */
#define TALLIES_TRIED 16

/* What one transaction did to one relation. */
typedef struct {
    uint32_t xid;
    relation_id relation;
    uint64_t counts[ROW_UPDATE + 1]; /* by row_change */
    bool created, drops_database;
} tally;
typedef VEC(tally) tallies;

typedef struct {
    wal_event event; /* a restore point, or else the time, xid, position and dropped relations */
    bool committed;
    VEC(uint32_t) subtransactions;
} ending;

typedef struct {
    tallies work;
    VEC(ending) endings;
} chunk_findings;

typedef struct {
    uint32_t xid;
    tallies work;
} open_transaction;

typedef struct {
    const event_search *search;
    void *open; /* a tree of open_transaction */
} merger;

static tally *tally_for(tallies *work, uint32_t xid, relation_id relation, size_t tried)
{
    for (size_t i = work->count; i-- > work->count - MIN(work->count, tried);) {
        tally *t = &work->items[i];
        if (t->xid == xid && t->relation.database == relation.database && t->relation.node == relation.node)
            return t;
    }
    VEC_PUSH(work, (tally){.xid = xid, .relation = relation});
    return VEC_LAST(work);
}

static void note_ending(chunk_findings *found, const wal_record *record, transaction_end *ended)
{
    ending end = {
        .event = {.kind = EVENT_DROP, .time = ended->time, .xid = ended->xid, .position = record->start},
        .committed = ended->committed};
    while (ended->subtransactions.left > 0)
        VEC_PUSH(&end.subtransactions, (uint32_t)wire_get(&ended->subtransactions, 4));
    for (relation_id relation; ended->committed && ended->dropped.left > 0;) {
        memcpy(&relation, wire_take(&ended->dropped, sizeof relation), sizeof relation);
        VEC_PUSH(&end.event.relations, relation);
    }
    VEC_PUSH(&found->endings, end);
}

static err *note_record(const void *unused, void *state, const wal_record *record)
{
    (void)unused;
    chunk_findings *found = state;
    relation_id relation = {0};
    row_change change;
    transaction_end ended;
    ending point = {.event = {.kind = EVENT_RESTORE_POINT, .position = record->start}};
    if (wal_record_transaction_end(record, &ended)) {
        note_ending(found, record, &ended);
    } else if (wal_record_restore_point(record, &point.event.time, point.event.name)) {
        VEC_PUSH(&found->endings, point);
    } else if (record->xid == 0) {
        return NULL;
    } else if (wal_record_row_change(record, &change, &relation) && change != ROW_OVERWRITE) {
        if (relation.node == PG_CLASS_NODE || (relation.node >= FIRST_USER_NODE && change != ROW_INSERT))
            tally_for(&found->work, record->xid, relation, TALLIES_TRIED)->counts[change]++;
    } else if (wal_record_creates_relation(record, &relation)) {
        tally_for(&found->work, record->xid, relation, TALLIES_TRIED)->created = true;
    } else if (wal_record_drops_database(record, &relation.database)) {
        tally_for(&found->work, record->xid, relation, TALLIES_TRIED)->drops_database = true;
    }
    return NULL;
}

static void free_findings(void *state)
{
    chunk_findings *found = state;
    VEC_EACH (end, &found->endings) {
        VEC_FREE(&end->event.relations);
        VEC_FREE(&end->subtransactions);
    }
    VEC_FREE(&found->endings);
    VEC_FREE(&found->work);
}

static void add_tally(tallies *work, const tally *added)
{
    tally *sum = tally_for(work, 0, added->relation, 64 * TALLIES_TRIED);
    for (size_t i = 0; i < COUNT_OF(sum->counts); i++)
        sum->counts[i] += added->counts[i];
    sum->created |= added->created;
    sum->drops_database |= added->drops_database;
}

static int compare_xids(const void *a, const void *b)
{
    return COMPARE(((const open_transaction *)a)->xid, ((const open_transaction *)b)->xid);
}

static void free_transaction(void *transaction)
{
    VEC_FREE(&((open_transaction *)transaction)->work);
    free(transaction);
}

static void remember(merger *m, const tally *added)
{
    open_transaction **found = tfind(&(open_transaction){.xid = added->xid}, &m->open, compare_xids);
    if (!found) {
        open_transaction *opened = NEW(open_transaction);
        opened->xid = added->xid;
        found = mem_required(tsearch(opened, &m->open, compare_xids));
    }
    add_tally(&(*found)->work, added);
}

static void collect(merger *m, uint32_t xid, tallies *into)
{
    open_transaction **found = tfind(&(open_transaction){.xid = xid}, &m->open, compare_xids);
    if (!found)
        return;
    open_transaction *closed = *found;
    tdelete(closed, &m->open, compare_xids);
    VEC_EACH (t, &closed->work)
        add_tally(into, t);
    free_transaction(closed);
}

/* TRUNCATE gives a relation new files and keeps its catalog row. A rewrite adds as many rows as it drops. */
static event_kind classify_drop(const tallies *work)
{
    bool created = false;
    uint64_t added = 0, removed = 0;
    VEC_EACH (t, work) {
        created |= t->created;
        added += t->relation.node == PG_CLASS_NODE ? t->counts[ROW_INSERT] : 0;
        removed += t->relation.node == PG_CLASS_NODE ? t->counts[ROW_DELETE] : 0;
    }
    return !created || removed > added ? EVENT_DROP : removed == 0 ? EVENT_TRUNCATE : EVENT_REWRITE;
}

/* Files that a transaction both made and removed held nobody's data. */
static err *report_drop(const event_search *search, wal_event *event, const tallies *work)
{
    size_t kept = 0;
    VEC_EACH (relation, &event->relations) {
        bool own = false;
        VEC_EACH (t, work)
            own |= t->created && t->relation.node == relation->node;
        if (!own)
            event->relations.items[kept++] = *relation;
    }
    event->relations.count = kept;
    event->kind = classify_drop(work);
    return kept > 0 ? search->report(search->context, event) : NULL;
}

static err *report_rows(const event_search *search, wal_event event, const tallies *work, row_change change)
{
    event.kind = change == ROW_DELETE ? EVENT_DELETE : EVENT_UPDATE;
    event.relations = (__typeof__(event.relations)){0};
    AUTO_FREE uint64_t *rows_of = mem_zeroed(work->count + 1, sizeof *rows_of);
    event.rows_of = rows_of;
    VEC_EACH (t, work) {
        if (t->relation.node < FIRST_USER_NODE || t->counts[change] == 0)
            continue;
        event.rows += t->counts[change];
        size_t place = event.relations.count;
        VEC_PUSH(&event.relations, t->relation);
        for (; place > 0 && rows_of[place - 1] < t->counts[change]; place--) {
            event.relations.items[place] = event.relations.items[place - 1];
            rows_of[place] = rows_of[place - 1];
        }
        event.relations.items[place] = t->relation;
        rows_of[place] = t->counts[change];
    }
    err *e = event.rows >= MAX(search->min_rows, 1) ? search->report(search->context, &event) : NULL;
    VEC_FREE(&event.relations);
    return e;
}

static err *report_commit(const event_search *search, wal_event *event, const tallies *work)
{
    VEC_EACH (t, work) {
        wal_event dropped = *event;
        dropped.kind = EVENT_DROP_DATABASE;
        dropped.relations = (__typeof__(dropped.relations)){&t->relation, 1, 1};
        if (t->drops_database)
            TRY(search->report(search->context, &dropped));
    }
    TRY(report_drop(search, event, work));
    TRY(report_rows(search, *event, work, ROW_DELETE));
    return report_rows(search, *event, work, ROW_UPDATE);
}

static err *merge_findings(void *context, void *state)
{
    merger *m = context;
    chunk_findings *found = state;
    tallies work = {0};
    err *e = NULL;
    VEC_EACH (t, &found->work)
        remember(m, t);
    for (size_t i = 0; i < found->endings.count && !e; i++) {
        ending *end = &found->endings.items[i];
        work.count = 0;
        collect(m, end->event.xid, &work);
        VEC_EACH (xid, &end->subtransactions)
            collect(m, *xid, &work);
        if (end->event.kind == EVENT_RESTORE_POINT)
            e = m->search->report(m->search->context, &end->event);
        else if (end->committed)
            e = report_commit(m->search, &end->event, &work);
    }
    VEC_FREE(&work);
    return e;
}

err *events_scan(const wal_path *path, lsn from, lsn until, const event_search *search)
{
    merger m = {.search = search};
    err *e = wal_scan_run(path, from, until,
                          &(wal_scan){.activity = "reading WAL",
                                      .state_size = sizeof(chunk_findings),
                                      .context = &m,
                                      .visit = note_record,
                                      .merge = merge_findings,
                                      .free_state = free_findings});
    tdestroy(m.open, free_transaction);
    return e;
}
