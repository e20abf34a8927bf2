#include "wal/read/catalog_source.h"

#include "base/units.h"

#define LARGEST_CATALOG (256 * MIB)
#define LARGEST_COUNTED_TABLE (16 * MIB)
#define XIDS_PER_FILE (1 << 20)
#define XIDS_PER_BYTE 4

transaction_fate catalog_source_fate(catalog_source *source, uint32_t xid)
{
    if (xid <= XID_COMMITTED)
        return xid == XID_NONE ? FATE_ABORTED : FATE_COMMITTED;
    uint32_t number = xid / XIDS_PER_FILE, at = xid % XIDS_PER_FILE / XIDS_PER_BYTE;
    buf *file = id_map_find(&source->commit_log, number);
    if (!file) {
        file = ID_MAP_ENSURE(&source->commit_log, number, buf);
        source->read(source->context, label_of("pg_xact/%04X", number).text, XIDS_PER_FILE / XIDS_PER_BYTE,
                     file);
    }
    if (at >= file->length)
        return file->length > 0 ? FATE_RUNNING : FATE_COMMITTED;
    unsigned status = (uint8_t)file->data[at] >> 2 * (xid % XIDS_PER_BYTE) & 3;
    return status == 1 ? FATE_COMMITTED : status == 2 ? FATE_ABORTED : FATE_RUNNING;
}

bool catalog_source_read_catalog(const catalog_source *source, uint32_t database, uint32_t node, buf *pages)
{
    return source->read_in_database(source->context, database, label_of("%u", node).text, LARGEST_CATALOG,
                                    pages);
}

bool catalog_source_count_rows(catalog_source *source, uint32_t database, uint32_t node, int64_t *rows)
{
    AUTO_BUF buf pages = {0};
    heap_row row;
    if (!source->read_in_database(source->context, database, label_of("%u", node).text, LARGEST_COUNTED_TABLE,
                                  &pages))
        return false;
    *rows = 0;
    for (size_t cursor = 0; heap_next_row(&pages, &cursor, &row);)
        *rows += catalog_source_fate(source, row.inserter) == FATE_COMMITTED &&
                 catalog_source_fate(source, row.deleter) != FATE_COMMITTED;
    return true;
}

static void free_file(void *file)
{
    buf_free(file);
}

void catalog_source_free(catalog_source *source)
{
    id_map_free(&source->commit_log, free_file);
}
