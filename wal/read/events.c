/* Decides which transactions changed enough rows to be listed, and reports them beside the DDL. */
#include "wal/read/events.h"

#include "wal/read/ddl_events.h"

/* One row is most of a table that holds a counter, and changing it is no news. */
#define FEWEST_ROWS 2

static uint64_t rows_of(const tally *done, bool deleted)
{
    return deleted ? done->deleted : done->updated;
}

/* Whether the transaction made the table, which therefore held nobody's rows before. */
static bool is_new(const committed_transaction *t, const tally *done)
{
    const known_database *d = follower_database(t->catalogs, done->file.database);
    const catalog_change *change =
        catalog_changes_find(&t->changes, PG_CLASS, known_database_oid_of_node(d, done->file.node));
    return change && !change->existed;
}

/*
 * Whether it made the table and dropped it again. A rewrite does that too, but first hands the file to the
 * real table. Until then, a change to the file is REPACK CONCURRENTLY repeating another transaction's.
 */
static bool is_scratch(const committed_transaction *t, const tally *done)
{
    VEC_EACH (change, &t->changes)
        if (!change->existed && !change->exists && change->before.node == done->file.node)
            return !catalog_row_rewritten_table(&change->before) || done->last_change < change->last_position;
    return false;
}

/* TOAST chunks look like rows in the WAL, and an UPDATE deletes them, so they must not be counted. */
static bool counts(const committed_transaction *t, const tally *done, bool deleted)
{
    return rows_of(done, deleted) > 0 && event_file_role(t->catalogs, done->file) == FILE_OF_TABLE &&
           !is_scratch(t, done);
}

static bool is_most_of_table(const committed_transaction *t, const tally *done, bool deleted)
{
    uint64_t rows = MIN(rows_of(done, deleted), done->deleted + done->updated - done->repeats);
    if (rows < FEWEST_ROWS || is_new(t, done))
        return false;
    int64_t size = known_database_size(follower_database(t->catalogs, done->file.database),
                                       t->catalogs->source, done->file.node, rows, t->position);
    /* Where nothing else is known, the table reaches at least as far as the rows that were changed. */
    return 2 * rows >
           (size >= 0 ? (uint64_t)size : (done->farthest.block + UINT64_C(1)) * done->farthest.place);
}

static bool is_listed(const event_search *search, const committed_transaction *t, bool deleted)
{
    uint64_t rows = 0;
    VEC_EACH (done, &t->work)
        rows += counts(t, done, deleted) ? rows_of(done, deleted) : 0;
    if (search->min_rows)
        return rows >= search->min_rows;
    if (rows >= EVENTS_MANY_ROWS)
        return true;
    VEC_EACH (done, &t->work)
        if (counts(t, done, deleted) && is_most_of_table(t, done, deleted))
            return true;
    return false;
}

static int compare_rows(const void *a, const void *b)
{
    const event_table *left = a, *right = b;
    return left->rows != right->rows ? COMPARE(right->rows, left->rows) : COMPARE(left->oid, right->oid);
}

static void add_rows(const committed_transaction *t, bool deleted, wal_events *events)
{
    wal_event *event = NULL;
    VEC_EACH (done, &t->work) {
        if (!counts(t, done, deleted))
            continue;
        event = events_of_kind(events, t, done->file.database, deleted ? "delete" : "update");
        event_add_file(event, t->catalogs, done->file)->rows += rows_of(done, deleted);
        event->rows += rows_of(done, deleted);
    }
    if (event)
        VEC_SORT(&event->tables, compare_rows);
}

static bool is_in_span(const event_search *search, instant time)
{
    return time >= search->from && time <= search->to;
}

static err *report_commit(void *context, const committed_transaction *t)
{
    const event_search *search = context;
    wal_events events = {0};
    if (!is_in_span(search, t->end.time))
        return NULL;
    ddl_events_add(t, search->with_harmless, &events);
    if (is_listed(search, t, true))
        add_rows(t, true, &events);
    if (is_listed(search, t, false))
        add_rows(t, false, &events);
    err *e = NULL;
    for (size_t i = 0; i < events.count && !e; i++)
        e = search->report(search->context, &events.items[i]);
    events_free(&events);
    return e;
}

static err *report_restore_point(void *context, const char *name, instant time, lsn position)
{
    const event_search *search = context;
    wal_event point = {label_of("restore_point"), time, .position = position, .restore_point = name};
    return is_in_span(search, time) ? search->report(search->context, &point) : NULL;
}

err *events_scan(const wal_path *path, lsn from, lsn until, catalog_source *source,
                 const event_search *search)
{
    return transactions_scan(path, from, until, source,
                             &(transaction_visitor){report_commit, report_restore_point, (void *)search});
}
