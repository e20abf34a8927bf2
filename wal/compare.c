#include "wal/compare.h"

#include <string.h>

#include "archive/wal_objects.h"
#include "base/file.h"

typedef struct {
    int fd;
    const char *path;
    wal_reader *reader; /* NULL for a text file */
    uint64_t equal_bytes;
    bool differs;
} comparer;

static err *compare_piece(void *context, const void *data, size_t length)
{
    comparer *c = context;
    if (c->reader)
        TRY(sink_write(wal_reader_sink(c->reader), data, length));
    if (c->differs)
        return NULL;
    AUTO_FREE char *local = mem_alloc(length);
    size_t got = 0;
    TRY(file_read_at(c->fd, c->path, local, length, c->equal_bytes, &got));
    size_t same = memcmp(local, data, got) == 0 ? got : 0;
    while (same < got && local[same] == ((const char *)data)[same])
        same++;
    c->equal_bytes += same;
    c->differs = same < length;
    return NULL;
}

err *wal_compare(archive *a, const char *name, int fd, const char *path, wal_comparison *out)
{
    wal_name parsed;
    bool holds_records = wal_name_parse(name, &parsed) && wal_name_holds_records(&parsed);
    comparer c = {.fd = fd, .path = path, .reader = holds_records ? wal_reader_new(NULL) : NULL};
    char beyond = 0;
    size_t longer = 0;
    err *e = wal_object_read(a, name, (sink){compare_piece, &c});
    if (!e)
        e = file_read_at(fd, path, &beyond, 1, c.equal_bytes, &longer);
    *out = (wal_comparison){.identical = !c.differs && !longer, .first_difference = c.equal_bytes};
    if (c.reader)
        out->archived_extent = wal_reader_extent(c.reader);
    wal_reader_free(c.reader);
    return e;
}
