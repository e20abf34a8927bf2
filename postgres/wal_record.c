#include "postgres/wal_record.h"

#include "postgres/page.h"
#include "postgres/timestamp.h"
#include "postgres/versions.h"

enum { ID_LAST_BLOCK = 32, ID_TOP_XID = 252, ID_ORIGIN = 253, ID_DATA_LONG = 254, ID_DATA_SHORT = 255 };
enum { BLOCK_FORK = 0x0F, BLOCK_HAS_IMAGE = 0x10, BLOCK_WILL_INIT = 0x40, BLOCK_SAME_RELATION = 0x80 };
enum { IMAGE_HAS_HOLE = 1, HAS_PGLZ_BEFORE_15 = 0x02, HAS_PGLZ = 0x04, HAS_LZ4 = 0x08, HAS_ZSTD = 0x10 };

enum { XLOG = 0, XACT = 1, SMGR = 2, DBASE = 4, TBLSPC = 5, RELMAP = 7, STANDBY = 8, HEAP = 10 };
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
enum { TBLSPC_CREATE = 0x00, RELMAP_UPDATE = 0x00, STANDBY_RUNNING = 0x10 };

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
    out->database = flags & HAS_DATABASE ? (uint32_t)wire_get(&in, 8) : 0;
    out->subtransactions = get_list(&in, flags & HAS_SUBTRANSACTIONS, 4);
    out->dropped = get_list(&in, flags & HAS_RELATIONS, sizeof(relation_id));
    get_list(&in, flags & HAS_STATISTICS, wal_has(record->magic, PG_HAS_WIDE_STATISTICS_KEYS) ? 16 : 12);
    get_list(&in, flags & HAS_INVALIDATIONS, 16);
    if (flags & HAS_PREPARED_XID)
        out->xid = (uint32_t)wire_get(&in, 4);
    return true;
}

relation_id wal_record_next_dropped(wire *dropped)
{
    return get_relation(dropped);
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
        wire_take(&in, pg_version_of_wal(record->magic)->checkpoint_time_at);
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

int wal_record_server_version(const wal_record *record)
{
    return pg_version_of_wal(record->magic)->major;
}

static void get_image_header(wire *in, uint16_t magic, block_contents *out)
{
    out->image.left = wire_get(in, 2);
    out->hole_offset = wire_get(in, 2);
    uint64_t flags = wire_get(in, 1);
    if (!wal_has(magic, PG_HAS_IMAGE_CODECS))
        out->compression = flags & HAS_PGLZ_BEFORE_15 ? IMAGE_PGLZ : IMAGE_PLAIN;
    else if (flags & (HAS_PGLZ | HAS_LZ4 | HAS_ZSTD))
        out->compression = flags & HAS_PGLZ ? IMAGE_PGLZ : flags & HAS_LZ4 ? IMAGE_LZ4 : IMAGE_ZSTD;
    if (out->compression == IMAGE_PLAIN)
        out->hole_length = PG_PAGE_SIZE - MIN(out->image.left, PG_PAGE_SIZE);
    else if (flags & IMAGE_HAS_HOLE)
        out->hole_length = wire_get(in, 2);
}

/* Reads the rest of a block's header. Its wires get only their lengths. */
static void get_block(wire *in, uint16_t magic, const block_contents *previous, block_contents *out)
{
    uint64_t flags = wire_get(in, 1);
    *out = (block_contents){.starts_anew = flags & BLOCK_WILL_INIT, .data.left = wire_get(in, 2)};
    if (flags & BLOCK_HAS_IMAGE)
        get_image_header(in, magic, out);
    bool same = flags & BLOCK_SAME_RELATION;
    in->failed |= same && !previous;
    out->at.relation = same && previous ? previous->at.relation : get_relation(in);
    out->at.fork = flags & BLOCK_FORK;
    out->at.block = (uint32_t)wire_get(in, 4);
}

/* Leaves `in` at the first payload. The wires of `out` get only their lengths. */
static bool get_headers(const wal_record *record, wire *in, record_contents *out)
{
    *in = (wire){.at = record->body, .left = record->body_kept};
    uint64_t unkept = record->body_length - record->body_kept, payload = 0;
    out->count = 0;
    out->main = (wire){0};
    while (!in->failed && in->left + unkept > payload) {
        uint64_t id = wire_get(in, 1);
        if (id == ID_DATA_SHORT || id == ID_DATA_LONG) {
            payload += out->main.left = wire_get(in, id == ID_DATA_SHORT ? 1 : 4);
            break;
        }
        if (id == ID_ORIGIN || id == ID_TOP_XID) {
            wire_take(in, id == ID_ORIGIN ? 2 : 4);
            continue;
        }
        if (id > ID_LAST_BLOCK || out->count == WAL_RECORD_MAX_BLOCKS)
            return false;
        block_contents *block = &out->blocks[out->count++];
        get_block(in, record->magic, block > out->blocks ? block - 1 : NULL, block);
        block->id = (uint8_t)id;
        payload += block->image.left + block->data.left;
    }
    return !in->failed && in->left + unkept == payload;
}

bool wal_record_blocks(const wal_record *record, block_reference *out, size_t *count)
{
    wire in;
    record_contents contents;
    bool is_known = get_headers(record, &in, &contents);
    for (*count = 0; is_known && *count < contents.count; ++*count)
        out[*count] = contents.blocks[*count].at;
    return is_known;
}

bool wal_record_contents(const wal_record *record, record_contents *out)
{
    wire in;
    if (!get_headers(record, &in, out))
        return false;
    for (block_contents *block = out->blocks; block < out->blocks + out->count; block++) {
        block->image.at = wire_take(&in, block->image.left);
        block->data.at = wire_take(&in, block->data.left);
    }
    out->main.at = wire_take(&in, out->main.left);
    return !in.failed;
}

static bool first_block_relation(const wal_record *record, relation_id *relation)
{
    wire in = {.at = record->body, .left = record->body_kept};
    block_contents first;
    if (wire_get(&in, 1) > ID_LAST_BLOCK)
        return false;
    get_block(&in, record->magic, NULL, &first);
    *relation = first.at.relation;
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
    bool is_creation = is(record, DBASE, DBASE_COPY) || (wal_has(record->magic, PG_LOGS_DATABASE_CREATION) &&
                                                         is(record, DBASE, DBASE_CREATE_SINCE_15));
    return is_creation && get_database(record, database);
}

bool wal_record_copies_database(const wal_record *record, uint32_t *database, uint32_t *template)
{
    if (!is(record, DBASE, DBASE_COPY))
        return false;
    wire in = main_data(record);
    /* Each is followed by its tablespace. */
    *database = (uint32_t)wire_get(&in, 8);
    *template = (uint32_t)wire_get(&in, 8);
    return !in.failed;
}

bool wal_record_maps_catalogs(const wal_record *record, uint32_t *database, wire *map)
{
    if (!is(record, RELMAP, RELMAP_UPDATE))
        return false;
    *map = main_data(record);
    *database = (uint32_t)wire_get(map, 4);
    wire_take(map, 8);
    return !map->failed;
}

bool wal_record_drops_database(const wal_record *record, uint32_t *database)
{
    return is(record, DBASE,
              wal_has(record->magic, PG_LOGS_DATABASE_CREATION) ? DBASE_DROP : DBASE_DROP_BEFORE_15) &&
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
