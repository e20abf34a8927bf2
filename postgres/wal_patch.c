#include "postgres/wal_patch.h"

#include "base/crc32c.h"
#include "base/file.h"

/* Where byte `index` of a record lies in the file, given the page headers in between. */
static uint64_t offset_of(const segment_header *segment, const wal_record *record, size_t index)
{
    uint64_t start = record->start - segment->page.address;
    size_t on_first_page = segment->page_size - start % segment->page_size;
    size_t per_page = segment->page_size - WAL_PAGE_HEADER_SIZE;
    size_t headers = index < on_first_page ? 0 : 1 + (index - on_first_page) / per_page;
    return start + index + headers * WAL_PAGE_HEADER_SIZE;
}

err *wal_patch_byte(int fd, const char *path, const segment_header *segment, const wal_record *record,
                    size_t body_offset, uint8_t value)
{
    uint8_t header[WAL_RECORD_CRC_OFFSET] = {0};
    size_t got = 0;
    for (size_t i = 0; i < sizeof header; i++)
        TRY(file_read_at(fd, path, &header[i], 1, offset_of(segment, record, i), &got));
    uint32_t crc = crc32c(0, record->body, body_offset);
    crc = crc32c(crc, &value, 1);
    crc = crc32c(crc, record->body + body_offset + 1, record->body_length - body_offset - 1);
    crc = crc32c(crc, header, sizeof header);
    /* Records are 8-aligned, so no page header splits the CRC. */
    TRY(file_write_at(fd, path, &crc, sizeof crc, offset_of(segment, record, WAL_RECORD_CRC_OFFSET)));
    return file_write_at(fd, path, &value, 1,
                         offset_of(segment, record, WAL_RECORD_HEADER_SIZE + body_offset));
}
