#include "wal/target.h"

#include "base/text.h"
#include "base/when.h"
#include "wal/search.h"

#define GLOBAL_TABLESPACE 1664
/* How far a DROP DATABASE's overwrite can lie before the first record that has its xid. */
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

typedef struct {
    const recovery_target *target;
    uint32_t segment_size;
    stop_point *out;
    stop_point so_far; /* after the last record seen */
    /*
     * DROP DATABASE marks the database invalid in place and removes its files, both before it commits.
     * Undoing it means stopping before these.
     */
    stop_point before_overwrite, before_destruction;
    lsn first_record; /* of the transaction sought */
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

static bool overwrites_shared_catalog(const wal_record *record)
{
    row_change change;
    relation_id relation;
    return wal_record_row_change(record, &change, &relation) && change == ROW_OVERWRITE &&
           relation.tablespace == GLOBAL_TABLESPACE;
}

static err *look_for_time(void *context, const wal_record *record)
{
    target_search *search = context;
    transaction_end ended;
    uint32_t database = 0;
    if (wal_record_transaction_end(record, &ended)) {
        if (ended.time > search->target->time - search->target->before) {
            stop_point point = before(search, record);
            point.stopping_record_end = record->end;
            return stop_at(search, search->before_destruction.found ? search->before_destruction : point);
        }
        search->before_destruction.found = false;
    } else if (!search->before_destruction.found &&
               (overwrites_shared_catalog(record) || wal_record_drops_database(record, &database))) {
        search->before_destruction = before(search, record);
    }
    search->so_far = after(record, search->segment_size);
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
        return NULL;
    wal_tail tail;
    TRY(replay_tail(path, until, &tail));
    TRY(replay_complete_until(path, until, &tail, &proven));
    if (MAX(proven, complete_until) >= last_included)
        *search->out = search->before_destruction.found ? search->before_destruction : search->so_far;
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
    uint32_t next = 0, oldest = 0, database = 0;
    if (wal_record_transaction_end(record, &ended) && ends_xid(&ended, target->xid)) {
        if (!target->before)
            return stop_at(search, after(record, search->segment_size));
        return stop_at(search, search->before_destruction.found ? search->before_destruction
                                                                : before(search, record));
    }
    if (wal_record_running_transactions(record, &next, &oldest) && xid_precedes(target->xid, oldest))
        return replay_enough();
    /* The overwrite can come before the transaction has an xid. Servers without it just remove the files. */
    if (overwrites_shared_catalog(record) &&
        (record->xid == target->xid || (record->xid == 0 && search->first_record == 0)))
        search->before_overwrite = before(search, record);
    if (record->xid == target->xid && search->first_record == 0)
        search->first_record = record->start;
    if (record->xid == target->xid && wal_record_drops_database(record, &database))
        search->before_destruction =
            search->before_overwrite.found &&
                    search->before_overwrite.end + OVERWRITE_DISTANCE >= search->first_record
                ? search->before_overwrite
                : before(search, record);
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

err *target_find(const wal_path *path, lsn from, lsn until, instant complete_until,
                 const recovery_target *target, stop_point *out)
{
    target_search search = {.target = target, .segment_size = path->tree->segment_size, .out = out};
    *out = (stop_point){0};
    if (target->kind == TARGET_TIME)
        return find_time(path, from, until, complete_until, &search);
    if (target->kind == TARGET_LSN)
        return find_lsn(path, from, until, &search);
    if (target->kind == TARGET_XID)
        return find_xid(path, from, until, &search);
    return wal_scan_run(path, from, until,
                        &(wal_scan){.activity = "searching WAL",
                                    .backward = true,
                                    .state_size = sizeof(stop_point),
                                    .context = &search,
                                    .visit = look_for_name,
                                    .merge = take_newest_name});
}
