#include "backup/format/wal_e.h"

#include <inttypes.h>

#include "backup/format/layout.h"
#include "base/path.h"

#define OFFSET_DIGITS 8
#define VERSION_OBJECT "extended_version.txt"
#define VERSION_OPENING "PostgreSQL "
/* WAL-E begins the next part with the file that would take a part to either limit. */
#define FULL_PART_BYTES (1536 * MIB)
#define FULL_PART_ENTRIES 6144

static const char *offset_in(const char *name)
{
    return name + strlen(BACKUP_NAME_PREFIX) + SEGMENT_NAME_LENGTH + 1;
}

bool backup_is_of_wal_e(const char *name)
{
    return *backup_name_segment(name).text && offset_in(name)[-1] == '_' &&
           strlen(offset_in(name)) == OFFSET_DIGITS;
}

/* PostgreSQL gives a position on a boundary as the offset 0 in the segment that ends there. */
static bool decode_position(const char *segment, const char *offset, uint32_t segment_size, wal_name *name,
                            lsn *out)
{
    uint64_t within = 0;
    if (!segment || !offset || !wal_name_parse(segment, name) || name->kind != WAL_SEGMENT ||
        !err_succeeded(parse_number(offset, &within)) || within >= segment_size)
        return false;
    lsn start = wal_name_start(name, segment_size);
    *out = start + (within ? within : segment_size);
    return start != LSN_NEVER && *out > start;
}

err *wal_e_sentinel_decode(const buf *text, uint32_t segment_size, backup_info *backup)
{
    AUTO_JSON json_t *sentinel = NULL;
    wal_name first, last;
    TRY(json_parse(text, &sentinel));
    if (!decode_position(backup_name_segment(backup->name).text, offset_in(backup->name), segment_size,
                         &first, &backup->start) ||
        !decode_position(json_member_text(sentinel, "wal_segment_backup_stop"),
                         json_member_text(sentinel, "wal_segment_offset_backup_stop"), segment_size, &last,
                         &backup->finish))
        return err_new(ERR_CORRUPT, "it does not say where the backup starts and ends");
    if (backup->finish == backup->start)
        return err_new(ERR_CORRUPT, "WAL-E took it with --while-offline, which records no true position");
    TRY(backup_check_span(backup));
    backup->timeline = backup->finish_timeline = first.timeline;
    json_member_u64(sentinel, "expanded_size_bytes", &backup->size);
    backup->held_size = backup->size;
    const char *directory = json_member_text(json_object_get(sentinel, "spec"), "base_prefix");
    backup->data_directory = directory && *directory == '/' ? path_absolute(directory) : NULL;
    backup->is_foreign = backup->from_standby = true;
    return NULL;
}

/* The object holds the result of version(). */
static err *load_version(backup_info *backup)
{
    AUTO_FREE char *key = backup_key(backup->name, VERSION_OBJECT);
    AUTO_BUF buf text = {0};
    char *rest = NULL;
    TRY(store_get(archive_store(backup->home), key, KIB, &text));
    if (!text_starts_with(buf_text(&text), VERSION_OPENING))
        return NULL;
    unsigned long major = strtoul(text.data + strlen(VERSION_OPENING), &rest, 10);
    unsigned long minor = *rest == '.' ? strtoul(rest + 1, NULL, 10) : 0;
    if (major < 100 && minor < 100)
        backup->server_version = (int)(major * 10000 + (major < 10 ? minor * 100 : minor));
    return NULL;
}

err *wal_e_describe(const buf *sentinel, backup_info *backup)
{
    cluster_identity owner;
    TRY(archive_owner(backup->home, &owner));
    TRY(wal_e_sentinel_decode(sentinel, owner.segment_size ? owner.segment_size : USUAL_SEGMENT_SIZE,
                              backup));
    return err_ignore(ERR_CORRUPT, err_ignore(ERR_NOT_FOUND, load_version(backup)));
}

/*
 * The sentinel's size also counts files that were removed before WAL-E came to them, so a shortfall proves
 * nothing by itself. But a further part can have existed only if this one was full. Some of its entries may
 * be among the removed files, hence the margin.
 */
err *wal_e_check_last_part(const backup_info *backup, wal_e_reading read)
{
    uint64_t shortfall = backup->size - MIN(backup->size, read.bytes);
    if (shortfall == 0 || (shortfall < FULL_PART_BYTES - MIN(read.last_bytes, FULL_PART_BYTES) &&
                           read.last_entries < FULL_PART_ENTRIES * 9 / 10))
        return NULL;
    return err_hint(err_new(ERR_CORRUPT,
                            "the last part of backup %s seems to be missing: the others hold %" PRIu64
                            " of %" PRIu64 " bytes",
                            backup->name, read.bytes, backup->size),
                    "if instead that much was dropped while WAL-E took the backup, correct "
                    "expanded_size_bytes in its sentinel");
}
