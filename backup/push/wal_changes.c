#include "backup/push/wal_changes.h"

#include <string.h>

#include "base/log.h"
#include "base/progress.h"
#include "postgres/page.h"
#include "wal/read/replay.h"

#define READ_SIZE (256 * KIB)
#define MEMORY_PER_READER (16 * MIB)
/* Each chunk also reads the start of the segment after it. */
#define LARGEST_CHUNK_SEGMENTS 16
/* Enough to include a timestamp, which differs between two histories: the checkpoint's, or a commit's. */
#define SAMPLE_SIZE (64 * KIB)

typedef struct {
    const wal_changes_job *job;
    page_map *map;
    lsn from;
    progress *bar;
} reading;

/* The records that start in a stretch of segments. */
typedef struct {
    lsn begin, end;
    lsn first, before_first, last; /* records' starts; 0 if it has none */
} chunk;

typedef struct {
    const reading *reading;
    chunk *chunk;
    wal_reader *reader;
    bool prefer_archive, read_server;
    page_map_batch batch;
} attempt;

static err *visit(void *context, const wal_record *record)
{
    attempt *a = context;
    chunk *c = a->chunk;
    if (record->start < c->begin)
        return err_new(ERR_CORRUPT, "its file holds older WAL");
    if (record->start >= c->end)
        return replay_enough();
    if (record->start >= a->reading->from) {
        if (!c->first) {
            c->first = record->start;
            c->before_first = record->previous;
        }
        c->last = record->start;
        TRY(page_map_add_record(&a->batch, record));
    }
    return wal_record_next(record, a->reading->job->segment_size) >= c->end ? replay_enough() : NULL;
}

static err *read_from_server(attempt *a, const char *name)
{
    const wal_changes_job *job = a->reading->job;
    AUTO_FREE char *path = str_format("pg_wal/%s", name);
    source_entry entry = {.path = path, .size = job->segment_size};
    source_file *file = NULL;
    TRY(source_open(job->server_files, &entry, &file));
    a->read_server = true;
    AUTO_FREE void *bytes = mem_alloc(READ_SIZE);
    err *e = NULL;
    for (uint64_t at = 0; at < job->segment_size && !e && !wal_reader_extent(a->reader).stopped;
         at += READ_SIZE)
        if (!(e = cancel_check()) && !(e = source_read(file, at, bytes, READ_SIZE)))
            e = sink_write(wal_reader_sink(a->reader), bytes, READ_SIZE);
    source_close(file);
    return e;
}

static err *read_from(attempt *a, bool from_archive, const char *name)
{
    return from_archive ? wal_object_read(a->reading->job->archive, name, wal_reader_sink(a->reader))
                        : read_from_server(a, name);
}

static err *read_segment(attempt *a, lsn start)
{
    uint32_t size = a->reading->job->segment_size;
    label name = segment_name(history_segment_owner(a->reading->job->history, start, size), start, size);
    err *e = read_from(a, a->prefer_archive, name.text);
    if (err_is(e, ERR_NOT_FOUND)) {
        err_free(e);
        e = read_from(a, !a->prefer_archive, name.text);
    }
    if (err_is(e, ERR_NOT_FOUND)) {
        err_free(e);
        return err_new(ERR_NOT_FOUND, "WAL segment %s is neither in pg_wal nor in the archive", name.text);
    }
    const char *stopped = wal_reader_extent(a->reader).stopped;
    if (!e && stopped)
        e = err_new(ERR_CORRUPT, "%s", stopped);
    return err_is(e, ERR_CORRUPT) ? err_wrap(e, "WAL segment %s", name.text) : e;
}

static err *read_records(attempt *a)
{
    chunk *c = a->chunk;
    *c = (chunk){c->begin, c->end};
    a->reader = wal_reader_new(&(wal_visitor){visit, a, WAL_RECORD_KEEP_BLOCKS});
    err *e = NULL;
    for (lsn start = c->begin; !e && (start < c->end || wal_reader_is_within_record(a->reader));
         start += a->reading->job->segment_size)
        e = read_segment(a, start);
    wal_reader_free(a->reader);
    page_map_flush(&a->batch);
    return err_ignore(ERR_ENOUGH, e);
}

static err *read_chunk(void *context, size_t number, void *chunks)
{
    const reading *r = context;
    AUTO_FREE attempt *a = NEW(attempt);
    a->reading = r;
    a->chunk = (chunk *)chunks + number;
    a->batch.map = r->map;
    err *e = read_records(a);
    /* The server may have recycled a file while we read it. */
    if (err_is(e, ERR_CORRUPT) && a->read_server) {
        log_and_free(LOG_DEBUG, err_wrap(e, "turning from pg_wal to the archive"));
        a->prefer_archive = true;
        e = read_records(a);
    }
    progress_add(r->bar, a->chunk->end - a->chunk->begin);
    return e;
}

static err *check_unbroken(const chunk *chunks, size_t count, lsn from)
{
    lsn last = 0;
    for (const chunk *c = chunks; c < chunks + count; c++) {
        if (c->first && (last ? c->before_first != last : c->first != from))
            break;
        last = c->first ? c->last : last;
        if (last && c == chunks + count - 1)
            return NULL;
    }
    return last ? err_new(ERR_INVALID, "the WAL does not go on from the record at %s", format_lsn(last).text)
                : err_new(ERR_INVALID, "no WAL record starts at %s, as one did for the parent",
                          format_lsn(from).text);
}

/* Where the record before one that starts at `position` ends. */
static lsn before_page_header(lsn position, uint32_t segment_size)
{
    if (position % segment_size == SEGMENT_HEADER_SIZE)
        return position - SEGMENT_HEADER_SIZE;
    return position % PG_PAGE_SIZE == WAL_PAGE_HEADER_SIZE ? position - WAL_PAGE_HEADER_SIZE : position;
}

err *wal_changes_read(const wal_changes_job *job, lsn from, lsn until, page_map *map)
{
    const engine_config *machine = &archive_engine(job->archive)->size;
    lsn begin = segment_start(from, job->segment_size), end = before_page_header(until, job->segment_size);
    unsigned threads = (unsigned)CLAMP(machine->memory / MEMORY_PER_READER, 1, machine->download_connections);
    uint64_t segments = divide_up(end - begin, job->segment_size);
    uint64_t length = CLAMP(segments / threads / 2, 1, LARGEST_CHUNK_SEGMENTS) * job->segment_size;
    size_t count = divide_up(end - begin, length);
    AUTO_FREE chunk *chunks = mem_zeroed(count + 1, sizeof(chunk));
    for (size_t i = 0; i < count; i++)
        chunks[i] = (chunk){begin + i * length, MIN(begin + (i + 1) * length, end)};
    reading r = {job, map, from, progress_start("reading WAL", end - begin)};
    err *e = run_for_each(threads, chunks, count, read_chunk, &r);
    progress_end(r.bar);
    return e ? e : check_unbroken(chunks, count, from);
}

/* Some of a segment as the server has it. */
typedef struct {
    uint8_t *bytes;
    uint64_t begin, end, seen; /* offsets in the segment */
} sample;

static err *take_sample(const wal_changes_job *job, const char *name, sample *s)
{
    AUTO_FREE char *path = str_format("pg_wal/%s", name);
    source_entry entry = {.path = path, .size = job->segment_size};
    source_file *file = NULL;
    TRY(source_open(job->server_files, &entry, &file));
    err *e = source_read(file, s->begin, s->bytes, s->end - s->begin);
    source_close(file);
    return e;
}

static err *compare_with_sample(void *context, const void *data, size_t length)
{
    sample *s = context;
    uint64_t at = s->seen, from = MAX(at, s->begin), until = MIN(at + length, s->end);
    s->seen += length;
    if (from < until &&
        memcmp((const uint8_t *)data + (from - at), s->bytes + (from - s->begin), until - from) != 0)
        return err_new(ERR_INVALID, "the server has other WAL there than the archive");
    return s->seen >= s->end ? replay_enough() : NULL;
}

static err *check_parent(const wal_changes_job *job, const backup_info *parent, bool summarized,
                         const char *name)
{
    AUTO_FREE uint8_t *bytes = mem_alloc(SAMPLE_SIZE);
    uint64_t begin = parent->start % job->segment_size;
    sample s = {bytes, begin,
                MIN(begin + MIN(parent->finish - parent->start, SAMPLE_SIZE), job->segment_size)};
    err *e = take_sample(job, name, &s);
    /*
     * The server no longer has the segment. That is fine if it archives, since it recycles a segment only
     * once the archive has the same bytes. It is also fine if we read the WAL, which must then continue from
     * the parent's. Summaries without archiving give neither proof.
     */
    if (err_is(e, ERR_NOT_FOUND) && summarized && parent->unarchived && !parent->from_standby) {
        err_free(e);
        return err_new(ERR_INVALID, "the server has recycled it without archiving it");
    }
    if (e)
        return err_ignore(ERR_NOT_FOUND, e);
    e = err_ignore(ERR_ENOUGH, wal_object_read(job->archive, name, (sink){compare_with_sample, &s}));
    /* A standby's segment may be unfinished still. */
    return parent->from_standby ? err_ignore(ERR_NOT_FOUND, e) : e;
}

err *wal_changes_check_parent(const wal_changes_job *job, const backup_info *parent, bool summarized)
{
    uint32_t size = job->segment_size;
    lsn start = segment_start(parent->start, size);
    label name = segment_name(history_segment_owner(job->history, start, size), start, size);
    return err_wrap(check_parent(job, parent, summarized, name.text),
                    "the parent's WAL segment %s is not known to be this server's", name.text);
}
