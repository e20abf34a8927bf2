#include "postgres/wal_digest.h"

#include "base/wire.h"
#include "postgres/wal_record.h"

struct wal_digest {
    wal_reader *reader;
    hasher *hasher;
    lsn start;
    lsn page;  /* the address of the next one */
    buf carry; /* a page that came in pieces */
    lsn minimal;
};

wal_digest *wal_digest_new(lsn start)
{
    wal_digest *d = NEW(wal_digest);
    *d = (wal_digest){wal_reader_new_finding_minimal(&d->minimal), hasher_new(), start, start};
    return d;
}

static err *check_opening(const wal_digest *d, const uint8_t *page)
{
    segment_header header;
    TRY(segment_header_parse(page, USUAL_WAL_PAGE_SIZE, &header));
    if (header.page.address != d->start)
        return err_new(ERR_CORRUPT, "its header is that of the segment at %s",
                       format_lsn(header.page.address).text);
    return NULL;
}

static err *take_page(wal_digest *d, const uint8_t *page)
{
    if (d->page == d->start)
        TRY(check_opening(d, page));
    TRY(sink_write(wal_reader_sink(d->reader), page, USUAL_WAL_PAGE_SIZE));
    wal_extent extent = wal_reader_extent(d->reader);
    if (extent.stopped)
        return err_new(ERR_CORRUPT, "its records stop at %s: %s", format_lsn(extent.sound_until).text,
                       extent.stopped);
    hasher_add(d->hasher, page, CLAMP(extent.sound_until, d->page, d->page + USUAL_WAL_PAGE_SIZE) - d->page);
    d->page += USUAL_WAL_PAGE_SIZE;
    return NULL;
}

static err *feed(void *context, const void *data, size_t length)
{
    wal_digest *d = context;
    for (wire in = {.at = data, .left = length}; in.left > 0;) {
        if (d->carry.length == 0 && in.left >= USUAL_WAL_PAGE_SIZE) {
            TRY(take_page(d, wire_take(&in, USUAL_WAL_PAGE_SIZE)));
        } else if (wire_gather(&in, &d->carry, USUAL_WAL_PAGE_SIZE)) {
            TRY(take_page(d, (const uint8_t *)d->carry.data));
            buf_truncate(&d->carry, 0);
        }
    }
    return NULL;
}

sink wal_digest_sink(wal_digest *d)
{
    return (sink){feed, d};
}

lsn wal_digest_minimal(const wal_digest *d)
{
    return d->minimal;
}

digest wal_digest_finish(wal_digest *d)
{
    if (!d)
        return (digest){0};
    hasher_add(d->hasher, buf_text(&d->carry), d->carry.length);
    digest result = hasher_finish(d->hasher);
    wal_reader_free(d->reader);
    buf_free(&d->carry);
    free(d);
    return result;
}
