#include "postgres/page_image.h"

#include <lz4.h>
#include <zstd.h>

enum { XLOG = 0, XLOG_PAGES = 0xB0 };
enum { SHORTEST_MATCH = 3, LONG_MATCH = 18 };

/*
 * PostgreSQL's own compression. Each bit of a control byte, lowest first, announces a literal byte (0) or a
 * match (1). A match has 4 bits of length and 12 of distance, and a further byte of length if it is long.
 */
static bool expand_pglz(wire in, uint8_t *out, size_t length)
{
    size_t done = 0;
    for (unsigned control = 1; done < length && !in.failed; control >>= 1) {
        if (control == 1)
            control = 0x100 | (unsigned)wire_get(&in, 1);
        size_t first = wire_get(&in, 1);
        if (!(control & 1)) {
            out[done++] = (uint8_t)first;
            continue;
        }
        size_t distance = (first >> 4) << 8 | wire_get(&in, 1), run = (first & 0x0F) + SHORTEST_MATCH;
        run += run == LONG_MATCH ? wire_get(&in, 1) : 0;
        if (distance == 0 || distance > done)
            return false;
        for (; run > 0 && done < length; run--, done++)
            out[done] = out[done - distance];
    }
    return !in.failed && in.left == 0;
}

static bool expand(const block_contents *block, uint8_t *out, size_t length)
{
    wire in = block->image;
    switch (block->compression) {
    case IMAGE_PGLZ:
        return expand_pglz(in, out, length);
    case IMAGE_LZ4:
        return LZ4_decompress_safe((const char *)in.at, (char *)out, (int)in.left, (int)length) ==
               (int)length;
    case IMAGE_ZSTD:
        return ZSTD_decompress(out, length, in.at, in.left) == length;
    case IMAGE_PLAIN:
        memcpy(out, in.at, MIN(in.left, length));
    }
    return in.left == length;
}

bool page_image_restore(const block_contents *block, uint8_t *page)
{
    size_t hole_end = block->hole_offset + block->hole_length;
    if (block->image.left == 0 || hole_end > PG_PAGE_SIZE ||
        !expand(block, page, PG_PAGE_SIZE - block->hole_length))
        return false;
    memmove(page + hole_end, page + block->hole_offset, PG_PAGE_SIZE - hole_end);
    memset(page + block->hole_offset, 0, block->hole_length);
    return true;
}

bool wal_record_copies_pages(const wal_record *record)
{
    return record->resource_manager == XLOG && (record->info & 0xF0) == XLOG_PAGES;
}
