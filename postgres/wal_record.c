#include "postgres/wal_record.h"

#include "postgres/timestamp.h"

enum { ID_LAST_BLOCK = 32, ID_TOP_XID = 252, ID_ORIGIN = 253, ID_DATA_LONG = 254, ID_DATA_SHORT = 255 };
enum { BLOCK_FORK = 0x0F, BLOCK_HAS_IMAGE = 0x10, BLOCK_SAME_RELATION = 0x80 };
enum { IMAGE_HAS_HOLE = 1, IMAGE_COMPRESSED_BEFORE_15 = 0x02, IMAGE_COMPRESSED = 0x1C };

enum { XLOG = 0, XACT = 1, SMGR = 2, DBASE = 4, TBLSPC = 5, STANDBY = 8, HEAP = 10 };
enum {
    XLOG_SHUTDOWN = 0x00,
    XLOG_CHECKPOINT = 0x10,
    XLOG_SWITCH = 0x40,
    XLOG_PARAMETERS = 0x60,
    XLOG_RESTORE_POINT = 0x70,
    XLOG_END_OF_RECOVERY = 0x90
};
enum {
    XACT_COMMIT = 0x00,
    XACT_ABORT = 0x20,
    XACT_COMMIT_PREPARED = 0x30,
    XACT_ABORT_PREPARED = 0x40,
    XACT_HAS_FLAGS = 0x80
};
enum {
    HAS_DATABASE = 1,
    HAS_SUBTRANSACTIONS = 2,
    HAS_RELATIONS = 4,
    HAS_INVALIDATIONS = 8,
    HAS_PREPARED_XID = 16,
    HAS_STATISTICS = 256
};
enum {
    HEAP_INSERT = 0x00,
    HEAP_DELETE = 0x10,
    HEAP_UPDATE = 0x20,
    HEAP_HOT_UPDATE = 0x40,
    HEAP_INPLACE = 0x70
};
enum { SMGR_CREATE = 0x10, SMGR_TRUNCATE = 0x20, TRUNCATE_MAIN_FORK = 1 };
enum { DBASE_COPY = 0x00, DBASE_DROP_BEFORE_15 = 0x10, DBASE_CREATE_SINCE_15 = 0x10, DBASE_DROP = 0x20 };
enum { TBLSPC_CREATE = 0x00, STANDBY_RUNNING = 0x10 };

/* The page magic of the versions that changed something we read. */
enum { MAGIC_15 = 0xD110, MAGIC_18 = 0xD118 };

#define CHECKPOINT_TIME_OFFSET 64

static bool is(const wal_record *record, unsigned manager, unsigned operation)
{
    return record->resource_manager == manager && (record->info & 0xF0) == operation;
}

/* Fails for a record that refers to a block, as none does whose main data we read. */
static wire main_data(const wal_record *record)
{
    wire in = {.at = record->body, .left = record->body_kept};
    uint64_t id = wire_get(&in, 1);
    for (; id == ID_ORIGIN || id == ID_TOP_XID; id = wire_get(&in, 1))
        wire_take(&in, id == ID_ORIGIN ? 2 : 4);
    in.failed |= id != ID_DATA_SHORT && id != ID_DATA_LONG;
    wire_take(&in, id == ID_DATA_SHORT ? 1 : 4);
    return in;
}

static instant get_time(wire *in)
{
    return timestamp_to_instant(wire_get(in, 8));
}

static relation_id get_relation(wire *in)
{
    relation_id relation = {.tablespace = (uint32_t)wire_get(in, 4)};
    relation.database = (uint32_t)wire_get(in, 4);
    relation.node = (uint32_t)wire_get(in, 4);
    return relation;
}

/* A count, then that many items, if the list is there at all. */
static wire get_list(wire *in, bool present, size_t item_size)
{
    uint64_t length = present ? wire_get(in, 4) * item_size : 0;
    const uint8_t *items = wire_take(in, length);
    return (wire){.at = items, .left = items ? length : 0};
}

lsn wal_record_next(const wal_record *record, uint32_t segment_size)
{
    return is(record, XLOG, XLOG_SWITCH) ? round_up(record->end, segment_size) : record->end;
}

bool wal_record_transaction_end(const wal_record *record, transaction_end *out)
{
    unsigned operation = record->info & 0x70;
    bool committed = operation == XACT_COMMIT || operation == XACT_COMMIT_PREPARED;
    if (record->resource_manager != XACT ||
        (!committed && operation != XACT_ABORT && operation != XACT_ABORT_PREPARED))
        return false;
    wire in = main_data(record);
    *out = (transaction_end){.committed = committed, .xid = record->xid, .time = get_time(&in)};
    if (in.failed)
        return false;
    uint64_t flags = record->info & XACT_HAS_FLAGS ? wire_get(&in, 4) : 0;
    wire_take(&in, flags & HAS_DATABASE ? 8 : 0);
    out->subtransactions = get_list(&in, flags & HAS_SUBTRANSACTIONS, 4);
    out->dropped = get_list(&in, flags & HAS_RELATIONS, sizeof(relation_id));
    get_list(&in, flags & HAS_STATISTICS, record->magic >= MAGIC_18 ? 16 : 12);
    get_list(&in, flags & HAS_INVALIDATIONS, 16);
    if (flags & HAS_PREPARED_XID)
        out->xid = (uint32_t)wire_get(&in, 4);
    return true;
}

bool wal_record_restore_point(const wal_record *record, instant *time, char *name)
{
    if (!is(record, XLOG, XLOG_RESTORE_POINT))
        return false;
    wire in = main_data(record);
    *time = get_time(&in);
    const uint8_t *stored = wire_take(&in, RESTORE_POINT_NAME_SIZE);
    if (!stored)
        return false;
    memcpy(name, stored, RESTORE_POINT_NAME_SIZE - 1);
    name[RESTORE_POINT_NAME_SIZE - 1] = '\0';
    return true;
}

bool wal_record_time(const wal_record *record, instant *time)
{
    transaction_end end;
    if (wal_record_transaction_end(record, &end)) {
        *time = end.time;
        return true;
    }
    if (record->resource_manager != XLOG)
        return false;
    wire in = main_data(record);
    if (is(record, XLOG, XLOG_SHUTDOWN) || is(record, XLOG, XLOG_CHECKPOINT)) {
        wire_take(&in, CHECKPOINT_TIME_OFFSET);
        *time = (instant)(wire_get(&in, 8) * MICROS_PER_SECOND);
    } else if (is(record, XLOG, XLOG_RESTORE_POINT) || is(record, XLOG, XLOG_END_OF_RECOVERY)) {
        *time = get_time(&in);
    } else {
        return false;
    }
    return !in.failed;
}

bool wal_record_running_transactions(const wal_record *record, uint32_t *next, uint32_t *oldest)
{
    if (!is(record, STANDBY, STANDBY_RUNNING))
        return false;
    wire in = main_data(record);
    wire_take(&in, 12);
    *next = (uint32_t)wire_get(&in, 4);
    *oldest = (uint32_t)wire_get(&in, 4);
    return !in.failed;
}

/* Reads the rest of a block's header, and returns the length of its payload. */
static uint64_t get_block(wire *in, uint16_t magic, const block_reference *previous, block_reference *out)
{
    uint64_t flags = wire_get(in, 1), payload = wire_get(in, 2);
    if (flags & BLOCK_HAS_IMAGE) {
        payload += wire_get(in, 2);
        wire_take(in, 2);
        uint64_t image = wire_get(in, 1);
        uint64_t compressed = magic >= MAGIC_15 ? IMAGE_COMPRESSED : IMAGE_COMPRESSED_BEFORE_15;
        wire_take(in, (image & IMAGE_HAS_HOLE) && (image & compressed) ? 2 : 0);
    }
    bool same = flags & BLOCK_SAME_RELATION;
    in->failed |= same && !previous;
    out->relation = same && previous ? previous->relation : get_relation(in);
    out->fork = flags & BLOCK_FORK;
    out->block = (uint32_t)wire_get(in, 4);
    return payload;
}

bool wal_record_blocks(const wal_record *record, block_reference *out, size_t *count)
{
    wire in = {.at = record->body, .left = record->body_kept};
    uint64_t unkept = record->body_length - record->body_kept, payload = 0;
    *count = 0;
    while (!in.failed && in.left + unkept > payload) {
        uint64_t id = wire_get(&in, 1);
        if (id == ID_DATA_SHORT || id == ID_DATA_LONG) {
            payload += wire_get(&in, id == ID_DATA_SHORT ? 1 : 4);
            break;
        }
        if (id == ID_ORIGIN || id == ID_TOP_XID) {
            wire_take(&in, id == ID_ORIGIN ? 2 : 4);
            continue;
        }
        if (id > ID_LAST_BLOCK || *count == WAL_RECORD_MAX_BLOCKS)
            return false;
        payload += get_block(&in, record->magic, *count ? &out[*count - 1] : NULL, &out[*count]);
        ++*count;
    }
    return !in.failed && in.left + unkept == payload;
}

static bool first_block_relation(const wal_record *record, relation_id *relation)
{
    wire in = {.at = record->body, .left = record->body_kept};
    block_reference first;
    if (wire_get(&in, 1) > ID_LAST_BLOCK)
        return false;
    get_block(&in, record->magic, NULL, &first);
    *relation = first.relation;
    return !in.failed;
}

bool wal_record_row_change(const wal_record *record, row_change *change, relation_id *relation)
{
    unsigned operation = record->info & 0x70;
    if (record->resource_manager != HEAP)
        return false;
    if (operation == HEAP_INSERT)
        *change = ROW_INSERT;
    else if (operation == HEAP_DELETE)
        *change = ROW_DELETE;
    else if (operation == HEAP_UPDATE || operation == HEAP_HOT_UPDATE)
        *change = ROW_UPDATE;
    else if (operation == HEAP_INPLACE)
        *change = ROW_OVERWRITE;
    else
        return false;
    return first_block_relation(record, relation);
}

bool wal_record_creates_relation(const wal_record *record, relation_id *relation)
{
    if (!is(record, SMGR, SMGR_CREATE))
        return false;
    wire in = main_data(record);
    *relation = get_relation(&in);
    return !in.failed;
}

bool wal_record_creates_main_fork(const wal_record *record, relation_id *relation)
{
    if (!wal_record_creates_relation(record, relation))
        return false;
    wire in = main_data(record);
    get_relation(&in);
    return wire_get(&in, 4) == 0;
}

bool wal_record_truncates(const wal_record *record, relation_id *relation, uint32_t *blocks)
{
    if (!is(record, SMGR, SMGR_TRUNCATE))
        return false;
    wire in = main_data(record);
    *blocks = (uint32_t)wire_get(&in, 4);
    *relation = get_relation(&in);
    return wire_get(&in, 4) & TRUNCATE_MAIN_FORK;
}

/* The database that a record of DBASE is about. */
static bool get_database(const wal_record *record, uint32_t *database)
{
    wire in = main_data(record);
    *database = (uint32_t)wire_get(&in, 4);
    return !in.failed;
}

bool wal_record_creates_database(const wal_record *record, uint32_t *database)
{
    bool is_creation = is(record, DBASE, DBASE_COPY) ||
                       (record->magic >= MAGIC_15 && is(record, DBASE, DBASE_CREATE_SINCE_15));
    return is_creation && get_database(record, database);
}

bool wal_record_drops_database(const wal_record *record, uint32_t *database)
{
    return is(record, DBASE, record->magic >= MAGIC_15 ? DBASE_DROP : DBASE_DROP_BEFORE_15) &&
           get_database(record, database);
}

bool wal_record_creates_tablespace(const wal_record *record, uint32_t *oid, const char **location)
{
    if (!is(record, TBLSPC, TBLSPC_CREATE))
        return false;
    wire in = main_data(record);
    *oid = (uint32_t)wire_get(&in, 4);
    *location = (const char *)in.at;
    return !in.failed && in.left > 0 && in.at[in.left - 1] == '\0';
}

bool wal_record_turns_minimal(const wal_record *record)
{
    if (!is(record, XLOG, XLOG_PARAMETERS))
        return false;
    wire in = main_data(record);
    wire_take(&in, sizeof(server_limits));
    return wire_get(&in, 4) == 0 && !in.failed;
}

static err *note_minimal(void *first, const wal_record *record)
{
    if (wal_record_turns_minimal(record) && !*(lsn *)first)
        *(lsn *)first = record->start;
    return NULL;
}

wal_reader *wal_reader_new_finding_minimal(lsn *first)
{
    return wal_reader_new(&(wal_visitor){note_minimal, first, WAL_RECORD_KEEP_PARAMETERS});
}

bool wal_record_changes_limits(const wal_record *record, server_limits *limits)
{
    if (!is(record, XLOG, XLOG_PARAMETERS))
        return false;
    wire in = main_data(record);
    for (size_t i = 0; i < LIMIT_COUNT; i++)
        limits->values[i] = (uint32_t)wire_get(&in, 4);
    return !in.failed;
}
