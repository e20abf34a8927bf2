/*
 * Parses WAL page by page.
 *
 * A record may span pages and segments, and each page's header says how much of one is still to come. Bad WAL
 * is not an error here, since that is also how WAL ends: the reader stops, and its extent says where and why.
 * Two cases leave a legal gap. After a switch record, the rest of the segment is unused. After a crash, a
 * page may be flagged as overwriting a record that was never finished.
 */
#include "postgres/wal_reader.h"

#include "base/crc32c.h"
#include "base/wire.h"
#include "postgres/versions.h"

#define RECORD_ALIGNMENT 8
#define RECORD_MAX_LENGTH GIB
#define SWITCH_INFO 0x40 /* of resource manager 0 */

struct wal_reader {
    wal_visitor visitor;
    segment_header first; /* page_size is 0 until it has arrived */
    buf carry;            /* a page that came in pieces */
    lsn page;             /* the address of the next page */
    timeline_id timeline; /* of the last page */
    unsigned overwrite_flag;
    wal_extent extent;
    lsn previous;        /* the start of the last record; 0 if unknown */
    lsn resume_at;       /* after a switch record, the start of the next segment */
    bool maybe_switched; /* the skipped bytes looked like the end of a switch record */

    /* The record being read. */
    uint32_t missing; /* bytes still to come; 0 between records */
    bool skipping;    /* it began before the stream did */
    lsn start;
    uint8_t header[WAL_RECORD_HEADER_SIZE];
    size_t header_length;
    uint32_t crc;
    buf kept;
};

wal_reader *wal_reader_new(const wal_visitor *visitor)
{
    wal_reader *r = NEW(wal_reader);
    if (visitor)
        r->visitor = *visitor;
    return r;
}

static bool is_switch(const uint8_t *info_and_manager)
{
    return (info_and_manager[0] & 0xF0) == SWITCH_INFO && info_and_manager[1] == 0;
}

static void skip_rest_of_segment(wal_reader *r)
{
    r->resume_at = round_up(r->extent.sound_until, r->first.segment_size);
}

/* An unfinished record is not sound once we know that nothing finishes it. */
static void stop(wal_reader *r, const char *reason)
{
    r->extent.stopped = reason;
    if (r->missing > 0 || r->header_length > 0)
        r->extent.sound_until = r->start;
}

static err *finish_record(wal_reader *r, lsn end, const uint8_t *body, size_t body_kept)
{
    const uint8_t *header = r->header;
    if (crc32c(r->crc, header, WAL_RECORD_CRC_OFFSET) != load_u32(header + WAL_RECORD_CRC_OFFSET)) {
        stop(r, "a record fails its checksum");
        return NULL;
    }
    if (r->previous && load_u64(header + 8) != r->previous) {
        stop(r, "a record does not follow the one before it");
        return NULL;
    }
    r->header_length = 0;
    r->previous = r->start;
    r->extent.sound_until = end;
    if (is_switch(header + 16))
        skip_rest_of_segment(r);
    wal_record record = {.magic = r->first.page.magic,
                         .previous = load_u64(header + 8),
                         .start = r->start,
                         .end = end,
                         .xid = load_u32(header + 4),
                         .info = header[16],
                         .resource_manager = header[17],
                         .body_length = load_u32(header) - WAL_RECORD_HEADER_SIZE,
                         .body = body,
                         .body_kept = body_kept};
    return r->visitor.visit ? r->visitor.visit(r->visitor.context, &record) : NULL;
}

/* Takes what this page holds of the current record, and moves `*offset` past it. */
static err *read_piece(wal_reader *r, const uint8_t *page, size_t *offset)
{
    const uint8_t *piece = page + *offset;
    size_t length = MIN(r->missing, r->first.page_size - *offset);
    r->missing -= (uint32_t)length;
    *offset = round_up(*offset + length, RECORD_ALIGNMENT);
    r->extent.sound_until = r->page + *offset;
    if (r->skipping) {
        r->skipping = r->missing > 0;
        return NULL;
    }

    size_t of_header = MIN(length, WAL_RECORD_HEADER_SIZE - r->header_length);
    memcpy(r->header + r->header_length, piece, of_header);
    r->header_length += of_header;
    piece += of_header;
    length -= of_header;
    r->crc = crc32c(r->crc, piece, length);
    if (r->missing == 0 && r->start >= r->page)
        return finish_record(r, r->page + *offset, piece, length);
    buf_append(&r->kept, piece, MIN(length, r->visitor.keep - r->kept.length));
    if (r->missing > 0)
        return NULL;
    return finish_record(r, r->page + *offset, (const uint8_t *)buf_text(&r->kept), r->kept.length);
}

static void begin_record(wal_reader *r, const uint8_t *page, size_t offset)
{
    uint32_t length = load_u32(page + offset);
    if (length == 0 && r->maybe_switched) {
        skip_rest_of_segment(r);
    } else if (length < WAL_RECORD_HEADER_SIZE || length > RECORD_MAX_LENGTH) {
        stop(r, length == 0 ? "only zeros follow" : "a record has an impossible length");
    } else {
        r->missing = length;
        r->start = r->page + offset;
        r->crc = 0;
        buf_truncate(&r->kept, 0);
    }
    r->maybe_switched = false;
}

static void join_first_page(wal_reader *r, const uint8_t *page, uint32_t rest)
{
    r->missing = rest;
    r->skipping = true;
    r->start = r->page;
    /* A switch record can itself straddle two segments, and then leaves only its last bytes in the second. */
    r->maybe_switched = (rest == 8 || rest == 16) && is_switch(page + SEGMENT_HEADER_SIZE + rest - 8);
}

static void check_page_header(wal_reader *r, const uint8_t *page, bool opens_segment)
{
    wal_page_header header = wal_page_header_parse(page);
    bool continues = header.flags & WAL_PAGE_CONTINUES;
    if (header.magic != r->first.page.magic || opens_segment != !!(header.flags & WAL_PAGE_LONG_HEADER)) {
        stop(r, header.magic == 0 ? "only zeros follow" : "a page header is damaged");
    } else if (header.address != r->page) {
        stop(r, "a page is left over from an older segment");
    } else if (header.flags >= 2 * r->overwrite_flag || header.timeline < r->timeline) {
        stop(r, "a page header is damaged");
    } else if (continues && r->page == r->first.page.address && header.continued_length > 0) {
        join_first_page(r, page, header.continued_length);
    } else if (!continues && (header.flags & r->overwrite_flag)) {
        /* The server crashed while writing the record, and went on from here. */
        r->missing = 0;
        r->header_length = 0;
        r->skipping = false;
    } else if (continues != (r->missing > 0) || (continues && header.continued_length != r->missing)) {
        stop(r, "a record is not continued on the next page");
    }
    r->timeline = header.timeline;
}

static bool wants_more(const wal_reader *r)
{
    return !r->extent.stopped && r->page >= r->resume_at;
}

static err *read_page(wal_reader *r, const uint8_t *page)
{
    bool opens_segment = r->page % r->first.segment_size == 0;
    size_t offset = opens_segment ? SEGMENT_HEADER_SIZE : WAL_PAGE_HEADER_SIZE;
    if (wants_more(r))
        check_page_header(r, page, opens_segment);
    while (wants_more(r) && offset < r->first.page_size) {
        if (r->missing == 0)
            begin_record(r, page, offset);
        if (wants_more(r))
            TRY(read_piece(r, page, &offset));
    }
    r->page += r->first.page_size;
    return NULL;
}

void wal_reader_start_at(wal_reader *r, const segment_header *like, lsn page)
{
    r->first = *like;
    r->overwrite_flag = pg_version_of_wal(like->page.magic)->overwrite_flag;
    r->first.page.address = r->page = r->extent.sound_until = page;
}

static err *feed(void *context, const void *data, size_t length)
{
    wal_reader *r = context;
    wire in = {.at = data, .left = length};
    if (r->first.page_size == 0) {
        if (!wire_gather(&in, &r->carry, SEGMENT_HEADER_SIZE))
            return NULL;
        segment_header first;
        TRY(segment_header_parse((const uint8_t *)r->carry.data, r->carry.length, &first));
        wal_reader_start_at(r, &first, first.page.address);
    }
    size_t page_size = r->first.page_size;
    while (in.left > 0 && !r->extent.stopped) {
        if (r->carry.length == 0 && in.left >= page_size) {
            TRY(read_page(r, wire_take(&in, page_size)));
        } else if (wire_gather(&in, &r->carry, page_size)) {
            TRY(read_page(r, (const uint8_t *)r->carry.data));
            buf_truncate(&r->carry, 0);
        }
    }
    return NULL;
}

sink wal_reader_sink(wal_reader *r)
{
    return (sink){feed, r};
}

bool wal_reader_is_within_record(const wal_reader *r)
{
    return r->missing > 0 && !r->skipping && !r->extent.stopped;
}

wal_extent wal_reader_extent(const wal_reader *r)
{
    return r->extent;
}

void wal_reader_free(wal_reader *r)
{
    if (!r)
        return;
    buf_free(&r->carry);
    buf_free(&r->kept);
    free(r);
}
