#include "wal/objects/compare.h"

#include <string.h>

#include "archive/wal_objects.h"
#include "base/file.h"
#include "postgres/wal_record.h"
#include "wal/blanked_records.h"

typedef struct {
    int fd;
    const char *path;
    wal_reader *reader; /* NULL for a text file */
    uint64_t equal_bytes;
    bool differs;
} comparer;

static err *compare_bytes(void *context, const void *data, size_t length)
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

static err *note_tablespace(void *found, const wal_record *record)
{
    *(bool *)found |= wal_record_creates_tablespace(record, &(uint32_t){0}, &(const char *){NULL});
    return NULL;
}

static err *conclude(const comparer *c, wal_comparison *out)
{
    char beyond = 0;
    size_t longer = 0;
    TRY(file_read_at(c->fd, c->path, &beyond, 1, c->equal_bytes, &longer));
    out->identical = !c->differs && !longer;
    out->first_difference = c->equal_bytes;
    return NULL;
}

static err *compare_unblanked(archive *a, const char *name, int fd, const char *path, wal_comparison *out)
{
    AUTO_CLOSE int ours = -1;
    AUTO_CLOSE int theirs = -1;
    TRY(segment_scratch_open(&ours));
    TRY(segment_scratch_open(&theirs));
    TRY(file_stream(fd, path, 0, UINT64_MAX, file_writer_sink(&(file_writer){ours, path})));
    TRY(wal_object_read(a, name, file_writer_sink(&(file_writer){theirs, name})));
    TRY(blanked_records_undo_all(name, ours));
    TRY(blanked_records_undo_all(name, theirs));
    comparer c = {.fd = ours, .path = path};
    TRY(file_stream(theirs, name, 0, UINT64_MAX, (sink){compare_bytes, &c}));
    return conclude(&c, out);
}

err *wal_compare(archive *a, const char *name, int fd, const char *path, wal_comparison *out)
{
    wal_name parsed;
    bool holds_records = wal_name_parse(name, &parsed) && wal_name_holds_records(&parsed);
    bool creates_tablespace = false;
    wal_visitor visitor = {note_tablespace, &creates_tablespace, TABLESPACE_RECORD_LIMIT};
    AUTO_WAL_READER wal_reader *reader = holds_records ? wal_reader_new(&visitor) : NULL;
    comparer c = {.fd = fd, .path = path, .reader = reader};
    *out = (wal_comparison){0};
    TRY(wal_object_read(a, name, (sink){compare_bytes, &c}));
    if (reader)
        out->archived_extent = wal_reader_extent(reader);
    return c.differs && creates_tablespace ? compare_unblanked(a, name, fd, path, out) : conclude(&c, out);
}
