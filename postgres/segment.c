#include "postgres/segment.h"

#include <inttypes.h>
#include <sys/stat.h>

#include "base/file.h"
#include "base/wire.h"

wal_page_header wal_page_header_parse(const uint8_t *page)
{
    return (wal_page_header){load_u16(page), load_u16(page + 2), load_u32(page + 4), load_u64(page + 8),
                             load_u32(page + 16)};
}

err *segment_header_parse(const uint8_t *bytes, size_t length, segment_header *out)
{
    if (length < SEGMENT_HEADER_SIZE)
        return err_new(ERR_CORRUPT, "not a WAL segment: it has only %zu bytes", length);
    *out = (segment_header){wal_page_header_parse(bytes), load_u64(bytes + 24), load_u32(bytes + 32),
                            load_u32(bytes + 36)};
    /* The low byte counts format revisions, none of which since 9.5 has changed this header. */
    if (out->page.magic >> 8 != 0xD1 || !(out->page.flags & WAL_PAGE_LONG_HEADER))
        return err_new(ERR_CORRUPT, "not a WAL segment: its magic number is %04X", out->page.magic);
    uint32_t page = out->page_size;
    if (!segment_size_is_valid(out->segment_size) || page < KIB || page > LARGEST_WAL_PAGE_SIZE ||
        (page & (page - 1)) || out->page.address % out->segment_size)
        return err_new(ERR_CORRUPT, "not a WAL segment: its header's sizes are impossible");
    return NULL;
}

err *segment_header_check(const segment_header *header, const wal_name *name)
{
    /* A timeline's first segment opens with a page of an ancestor. */
    if (header->page.address == wal_name_start(name, header->segment_size) &&
        header->page.timeline <= name->timeline)
        return NULL;
    return err_new(ERR_CORRUPT, "its header is that of segment %s",
                   segment_name(header->page.timeline, header->page.address, header->segment_size).text);
}

err *segment_file_check(int fd, const char *path, const wal_name *name, segment_header *out)
{
    uint8_t bytes[SEGMENT_HEADER_SIZE];
    size_t got = 0;
    struct stat status;
    if (fstat(fd, &status) != 0)
        return err_errno("examine \"%s\"", path);
    TRY(file_read_at(fd, path, bytes, sizeof bytes, 0, &got));
    TRY(segment_header_parse(bytes, got, out));
    if (status.st_size != out->segment_size)
        return err_new(ERR_CORRUPT, "its size is %" PRId64 " bytes, but its header says %u",
                       (int64_t)status.st_size, out->segment_size);
    return segment_header_check(out, name);
}
