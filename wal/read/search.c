#include "wal/read/search.h"

#include "base/progress.h"

/* What one reader holds: a decoder's window and buffers, and a chunk's findings. */
#define MEMORY_PER_READER (8 * MIB)

typedef struct {
    wal_probe probe;
    const void *sought;
    probe_verdict verdict;
    lsn position;
} probing;

static err *probe_record(void *context, const wal_record *record)
{
    probing *p = context;
    p->verdict = p->probe(p->sought, record);
    p->position = record->start;
    return p->verdict == PROBE_SILENT ? NULL : replay_enough();
}

err *wal_bisect(const wal_path *path, lsn from, lsn until, wal_probe probe, const void *sought, lsn *start)
{
    uint32_t size = path->tree->segment_size;
    *start = segment_start(from, size);
    for (lsn high = round_up(until, size); high - *start > size;) {
        lsn middle = segment_start(*start + (high - *start) / 2, size);
        probing p = {.probe = probe, .sought = sought};
        TRY(replay_records(path, middle, MIN(high, until), &(wal_visitor){probe_record, &p, KIB}));
        if (p.verdict == PROBE_BEFORE)
            *start = segment_start(p.position, size);
        else
            high = middle;
    }
    return NULL;
}

probe_verdict wal_probe_time(const void *time, const wal_record *record)
{
    transaction_end ended;
    if (!wal_record_transaction_end(record, &ended))
        return PROBE_SILENT;
    return ended.time <= *(const instant *)time ? PROBE_BEFORE : PROBE_AFTER;
}

probe_verdict wal_probe_xid(const void *xid, const wal_record *record)
{
    uint32_t next = 0, oldest = 0;
    if (!wal_record_running_transactions(record, &next, &oldest))
        return PROBE_SILENT;
    return xid_precedes(*(const uint32_t *)xid, next) ? PROBE_AFTER : PROBE_BEFORE;
}

static err *note_oldest_running(void *oldest, const wal_record *record)
{
    uint32_t next = 0;
    wal_record_running_transactions(record, &next, oldest);
    return NULL;
}

err *wal_find_open_transactions(const wal_path *path, lsn from, lsn segment, lsn *start)
{
    uint32_t size = path->tree->segment_size, oldest = 0;
    for (*start = segment; *start > from && !oldest; *start -= size)
        TRY(replay_records(path, *start - size, *start, &(wal_visitor){note_oldest_running, &oldest, KIB}));
    return oldest ? wal_bisect(path, from, *start + size, wal_probe_xid, &oldest, start) : NULL;
}

typedef struct {
    const wal_scan *scan;
    lsn from, until;
    void *state;
} chunk;

static err *visit_chunk(void *context, const wal_record *record)
{
    const chunk *c = context;
    return c->scan->visit(c->scan->context, c->state, record);
}

static err *read_chunk(void *path, size_t index, void *chunks)
{
    chunk *c = (chunk *)chunks + index;
    return replay_records(path, c->from, c->until, &(wal_visitor){visit_chunk, c, WAL_RECORD_KEEP});
}

static err *run_wave(const wal_path *path, const wal_scan *scan, chunk *chunks, size_t count)
{
    for (size_t i = 0; i < count; i++)
        chunks[i].state = mem_zeroed(1, scan->state_size);
    err *e = run_for_each((unsigned)count, chunks, count, read_chunk, (void *)path);
    for (size_t i = 0; i < count; i++) {
        if (!e)
            e = scan->merge(scan->context, chunks[i].state);
        if (scan->free_state)
            scan->free_state(chunks[i].state);
        free(chunks[i].state);
    }
    return e;
}

unsigned wal_scan_width(const archive *a)
{
    const engine_config *machine = &archive_engine(a)->size;
    return (unsigned)CLAMP(machine->memory / MEMORY_PER_READER, 1, machine->download_connections);
}

err *wal_scan_run(const wal_path *path, lsn from, lsn until, const wal_scan *scan)
{
    uint32_t size = path->tree->segment_size;
    size_t width = wal_scan_width(path->archive);
    lsn low = segment_start(from, size), high = round_up(until, size), total = high - low;
    AUTO_FREE chunk *chunks = mem_zeroed(width, sizeof(chunk));
    progress *bar = progress_start(scan->activity, total);
    lsn largest = scan->largest_chunk ? scan->largest_chunk : LARGEST_CHUNK_SEGMENTS;
    err *e = NULL;
    /* Chunks start small, so that what lies near the start is found early. */
    for (lsn segments = 1; low < high && !e; segments = MIN(2 * segments, largest)) {
        size_t count = 0;
        for (; count < width && low < high; count++) {
            lsn length = MIN(segments * size, high - low), start = scan->backward ? high - length : low;
            chunks[count] = (chunk){scan, start, MIN(start + length, until), NULL};
            if (scan->backward)
                high -= length;
            else
                low += length;
        }
        e = run_wave(path, scan, chunks, count);
        progress_set(bar, total - (high - low));
    }
    progress_end(bar);
    return err_ignore(ERR_ENOUGH, e);
}
