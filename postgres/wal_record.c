#include "postgres/wal_record.h"

enum { ID_TOP_XID = 252, ID_ORIGIN = 253, ID_DATA_LONG = 254, ID_DATA_SHORT = 255 };
enum { MANAGER_XACT = 1 };
enum { XACT_OPERATION = 0x70, XACT_COMMIT = 0x00, XACT_COMMIT_PREPARED = 0x30 };

/* From 1970 to 2000, where PostgreSQL's timestamps start. */
#define POSTGRES_EPOCH (INT64_C(946684800) * MICROS_PER_SECOND)

/* Only for records that refer to no block, as is true of all whose main data we read. */
bool wal_record_main_data(const wal_record *record, wire *out)
{
    *out = (wire){.at = record->body, .left = record->body_kept};
    for (;;) {
        uint64_t id = wire_get(out, 1);
        if (id == ID_ORIGIN || id == ID_TOP_XID) {
            wire_take(out, id == ID_ORIGIN ? 2 : 4);
            continue;
        }
        if (id != ID_DATA_SHORT && id != ID_DATA_LONG)
            return false;
        wire_take(out, id == ID_DATA_SHORT ? 1 : 4);
        return !out->failed;
    }
}

bool wal_record_commit_time(const wal_record *record, instant *when)
{
    unsigned operation = record->info & XACT_OPERATION;
    wire data;
    if (record->resource_manager != MANAGER_XACT ||
        (operation != XACT_COMMIT && operation != XACT_COMMIT_PREPARED) ||
        !wal_record_main_data(record, &data))
        return false;
    *when = (instant)(wire_get(&data, 8) + POSTGRES_EPOCH);
    return !data.failed;
}
