/*
 * Finds the record at which a recovery stops.
 *
 * A time or a transaction is found by bisecting and then reading forward, an LSN by reading its segment, and
 * a restore point by scanning backward, so that the newest of that name wins. A recovery to a time, or to
 * just before a transaction, must not stop inside a DROP DATABASE; see `database_drop`.
 */
#include "wal/read/target.h"

#include "base/log.h"
#include "base/text.h"
#include "base/when.h"
#include "wal/read/search.h"

#define GLOBAL_TABLESPACE 1664
/* How far a DROP DATABASE's overwrite can lie before the deletion of its catalog row. */
#define OVERWRITE_DISTANCE MIB

char *target_describe(const recovery_target *target)
{
    const char *before = target->before ? "just before " : "";
    switch (target->kind) {
    case TARGET_CONSISTENT:
        return str_copy("the end of the backup");
    case TARGET_TIME:
        return str_format("%s%s", before, format_when(target->time).text);
    case TARGET_LSN:
        return str_format("%sLSN %s", before, format_lsn(target->position).text);
    case TARGET_XID:
        return str_format("%stransaction %u", before, target->xid);
    case TARGET_NAME:
        return str_format("%srestore point \"%s\"", before, target->name);
    default:
        return str_copy("the end of the archive");
    }
}

/*
 * DROP DATABASE marks the database invalid in place, deletes its catalog row, waits for a checkpoint and
 * removes its files, all before it commits. Undoing it means stopping before the first of these.
 */
typedef struct {
    uint32_t xid;
    stop_point before;
    bool removes_files; /* else it may yet turn out to be something else */
} database_drop;

typedef struct {
    const recovery_target *target;
    uint32_t segment_size;
    stop_point *out;
    stop_point so_far; /* after the last record seen */

    stop_point before_overwrite; /* the latest of a shared catalog, which can precede the drop's xid */
    uint32_t overwritten;        /* that catalog's file */
    VEC(database_drop) drops;    /* that have not ended, oldest first */
} target_search;

static stop_point after(const wal_record *record, uint32_t segment_size)
{
    return (stop_point){
        .found = true, .last_record = record->start, .end = wal_record_next(record, segment_size)};
}

static stop_point before(const target_search *search, const wal_record *record)
{
    return search->so_far.found
               ? search->so_far
               : (stop_point){.found = true, .last_record = record->previous, .end = record->start};
}

static err *stop_at(target_search *search, stop_point point)
{
    *search->out = point;
    return replay_enough();
}

static database_drop *drop_by(const target_search *search, uint32_t xid)
{
    VEC_EACH (drop, &search->drops)
        if (drop->xid == xid)
            return drop;
    return NULL;
}

static void follow_drops(target_search *search, const wal_record *record)
{
    row_change change;
    relation_id relation;
    uint32_t database = 0;
    database_drop *known = drop_by(search, record->xid);
    if (wal_record_row_change(record, &change, &relation) && relation.tablespace == GLOBAL_TABLESPACE) {
        if (change == ROW_OVERWRITE) {
            search->before_overwrite = before(search, record);
            search->overwritten = relation.node;
        } else if (change == ROW_DELETE && !known && relation.node == search->overwritten &&
                   search->before_overwrite.end + OVERWRITE_DISTANCE >= record->start) {
            VEC_PUSH(&search->drops, (database_drop){record->xid, search->before_overwrite});
        }
    } else if (record->xid != 0 && wal_record_drops_database(record, &database)) {
        /* Older servers do not mark it first. */
        if (known)
            known->removes_files = true;
        else
            VEC_PUSH(&search->drops, (database_drop){record->xid, before(search, record), true});
    }
}

/* Forgets the drops of the transaction that the record ends, or that it shows a crash to have ended. */
static void end_drops(target_search *search, const wal_record *record)
{
    transaction_end ended;
    uint32_t next = 0, oldest = 0;
    bool ends = wal_record_transaction_end(record, &ended);
    bool lists = wal_record_running_transactions(record, &next, &oldest);
    size_t kept = 0;
    VEC_EACH (drop, &search->drops)
        if (!(ends && drop->xid == record->xid) && !(lists && xid_precedes(drop->xid, oldest)))
            search->drops.items[kept++] = *drop;
    search->drops.count = kept;
}

/* The oldest that had begun by `position` and is known to remove files, or with `or_may` has not ended. */
static const database_drop *drop_across(const target_search *search, lsn position, bool or_may)
{
    VEC_EACH (drop, &search->drops)
        if (drop->before.end < position && (drop->removes_files || or_may))
            return drop;
    return NULL;
}

static stop_point ahead_of(const database_drop *drop)
{
    stop_point point = drop->before;
    point.spared_drop = drop->xid;
    return point;
}

/* Past the stopping commit, it reads on only to see what becomes of drops that were under way. */
static err *look_for_time(void *context, const wal_record *record)
{
    target_search *search = context;
    stop_point *out = search->out;
    transaction_end ended;
    if (!out->found && wal_record_transaction_end(record, &ended) &&
        ended.time > search->target->time - search->target->before) {
        *out = before(search, record);
        out->stopping_record_end = record->end;
    }
    follow_drops(search, record);
    const database_drop *drop = out->found ? drop_across(search, out->end, false) : NULL;
    if (drop)
        return stop_at(search, ahead_of(drop));
    end_drops(search, record);
    search->so_far = after(record, search->segment_size);
    return out->found && !drop_across(search, out->end, true) ? replay_enough() : NULL;
}

/* Under load, a drop's checkpoint can put its start many segments before its files go. */
static err *find_start_of_drop(const wal_path *path, lsn from, lsn until, stop_point *point)
{
    stop_point earlier = {0};
    recovery_target drop = {.kind = TARGET_XID, .xid = point->spared_drop, .before = true};
    TRY(target_find(path, from, until, 0, &drop, &earlier));
    if (earlier.found && earlier.end < point->end)
        *point = earlier;
    return NULL;
}

static err *find_time(const wal_path *path, lsn from, lsn until, instant complete_until,
                      target_search *search)
{
    instant last_included = search->target->time - search->target->before, proven = 0;
    lsn start = 0;
    TRY(wal_bisect(path, from, until, wal_probe_time, &last_included, &start));
    /* Commits take their time a moment before they reach the WAL, so they can be slightly out of order. */
    start -= start > from ? search->segment_size : 0;
    TRY(replay_records(path, start, until, &(wal_visitor){look_for_time, search, KIB}));
    if (search->out->found)
        return search->out->spared_drop ? find_start_of_drop(path, from, until, search->out) : NULL;
    wal_ending ending;
    TRY(replay_ending(path, until, &ending));
    TRY(replay_complete_until(path, until, &ending, &proven));
    const database_drop *drop = drop_across(search, until, true);
    if (MAX(proven, complete_until) >= last_included)
        *search->out = drop ? ahead_of(drop) : search->so_far;
    return NULL;
}

static err *look_for_lsn(void *context, const wal_record *record)
{
    target_search *search = context;
    lsn position = search->target->position;
    if (record->start + search->target->before > position)
        return stop_at(search, before(search, record));
    search->so_far = after(record, search->segment_size);
    search->so_far.in_unused_space = position > record->end && position < search->so_far.end;
    return NULL;
}

static err *find_lsn(const wal_path *path, lsn from, lsn until, target_search *search)
{
    lsn position = search->target->position;
    if (position < from || position > until)
        return NULL;
    /* The last record to start before a position can be many segments long. */
    uint32_t size = search->segment_size;
    for (lsn start = segment_start(MIN(position, until - 1), size);; start -= size) {
        *search->out = (stop_point){0};
        TRY(replay_records(path, start, MIN(position + 1, until), &(wal_visitor){look_for_lsn, search, 0}));
        if (search->so_far.found || start <= from)
            break;
    }
    /* A position inside a record whose end is not archived has not been reached. */
    if (!search->out->found && position <= search->so_far.end + SEGMENT_HEADER_SIZE)
        *search->out = search->so_far;
    return NULL;
}

/* A row's xmin can be a subtransaction's, which ends with its parent. */
static bool ends_xid(transaction_end *ended, uint32_t xid)
{
    bool found = ended->xid == xid;
    while (!found && ended->subtransactions.left > 0)
        found = wire_get(&ended->subtransactions, 4) == xid;
    return found;
}

static err *look_for_xid(void *context, const wal_record *record)
{
    target_search *search = context;
    const recovery_target *target = search->target;
    transaction_end ended;
    uint32_t next = 0, oldest = 0;
    if (wal_record_transaction_end(record, &ended) && ends_xid(&ended, target->xid)) {
        const database_drop *drop = drop_by(search, ended.xid);
        if (!target->before)
            return stop_at(search, after(record, search->segment_size));
        /* One that is cancelled leaves the database invalid too. */
        return stop_at(search, drop ? ahead_of(drop) : before(search, record));
    }
    if (wal_record_running_transactions(record, &next, &oldest) && xid_precedes(target->xid, oldest))
        return replay_enough();
    follow_drops(search, record);
    end_drops(search, record);
    search->so_far = after(record, search->segment_size);
    return NULL;
}

static err *find_xid(const wal_path *path, lsn from, lsn until, target_search *search)
{
    lsn start = 0;
    TRY(wal_bisect(path, from, until, wal_probe_xid, &search->target->xid, &start));
    /* What a transaction writes before it has an xid can lie in the segment before. */
    start -= start > from ? search->segment_size : 0;
    return replay_records(path, start, until, &(wal_visitor){look_for_xid, search, WAL_RECORD_KEEP});
}

static err *look_for_name(const void *context, void *state, const wal_record *record)
{
    const target_search *search = context;
    char name[RESTORE_POINT_NAME_SIZE];
    instant time = 0;
    if (wal_record_restore_point(record, &time, name) && text_equal(name, search->target->name))
        *(stop_point *)state =
            search->target->before ? before(search, record) : after(record, search->segment_size);
    return NULL;
}

static err *take_newest_name(void *context, void *state)
{
    return ((stop_point *)state)->found ? stop_at(context, *(stop_point *)state) : NULL;
}

static err *find_name(const wal_path *path, lsn from, lsn until, target_search *search)
{
    return wal_scan_run(path, from, until,
                        &(wal_scan){.activity = "searching WAL",
                                    .backward = true,
                                    .state_size = sizeof(stop_point),
                                    .context = search,
                                    .visit = look_for_name,
                                    .merge = take_newest_name});
}

err *target_find(const wal_path *path, lsn from, lsn until, instant complete_until,
                 const recovery_target *target, stop_point *out)
{
    target_search search = {.target = target, .segment_size = path->tree->segment_size, .out = out};
    *out = (stop_point){0};
    err *e = target->kind == TARGET_TIME  ? find_time(path, from, until, complete_until, &search)
             : target->kind == TARGET_LSN ? find_lsn(path, from, until, &search)
             : target->kind == TARGET_XID ? find_xid(path, from, until, &search)
                                          : find_name(path, from, until, &search);
    VEC_FREE(&search.drops);
    if (!e && out->spared_drop && target->kind == TARGET_TIME)
        log_info("transaction %u was dropping a database at that time, so recovery stops before it began, at "
                 "LSN %s",
                 out->spared_drop, format_lsn(out->end).text);
    return e;
}
