#include "wal/read/replay.h"

#include "wal/objects/stamp.h"
#include "wal/objects/tail_assembly.h"

/* Bounds what a bulk load without commits can add to a restore. */
#define MAX_SEGMENTS_SEARCHED 8

err *replay_segment(archive *a, segment_source source, lsn start, uint32_t segment_size, sink out)
{
    label name = label_of("%s%s", segment_name(source.timeline, start, segment_size).text,
                          source.partial ? ".partial" : "");
    blanker usable = {out, source.usable_until - start};
    if (!source.tails)
        return wal_object_read(a, name.text, blanker_sink(&usable));
    return tails_assemble(a, &(tail_span){source.timeline, start, source.usable_until, segment_size}, NULL,
                          blanker_sink(&usable));
}

err *replay_enough(void)
{
    return err_new(ERR_ENOUGH, "seen enough");
}

typedef struct {
    const wal_visitor *visitor;
    lsn until;
} bounded_visit;

static err *visit_within(void *context, const wal_record *record)
{
    const bounded_visit *v = context;
    if (record->start < v->until)
        TRY(v->visitor->visit(v->visitor->context, record));
    return record->end >= v->until ? replay_enough() : NULL;
}

static err *read_segments(const wal_path *path, lsn start, lsn until, wal_reader *reader)
{
    uint32_t size = path->tree->segment_size;
    for (; start < until || wal_reader_is_within_record(reader); start += size) {
        segment_source source = timeline_segment_source(path->tree, path->history, start);
        label name = timeline_segment_name(path->tree, path->history, start);
        if (!source.timeline)
            return start < until ? err_new(ERR_NOT_FOUND, "WAL segment %s is not in the archive", name.text)
                                 : NULL;
        TRY(replay_segment(path->archive, source, start, size, wal_reader_sink(reader)));
        wal_extent extent = wal_reader_extent(reader);
        if (source.usable_until < start + size)
            break;
        if (extent.stopped)
            return err_new(ERR_CORRUPT, "WAL segment %s is damaged at %s: %s", name.text,
                           format_lsn(extent.sound_until).text, extent.stopped);
    }
    return NULL;
}

err *replay_records(const wal_path *path, lsn from, lsn until, const wal_visitor *visitor)
{
    AUTO_WAL_READER wal_reader *reader =
        wal_reader_new(&(wal_visitor){visit_within, &(bounded_visit){visitor, until}, visitor->keep});
    return err_ignore(ERR_ENOUGH,
                      read_segments(path, segment_start(from, path->tree->segment_size), until, reader));
}

typedef struct {
    wal_ending *ending;
    lsn until;
    uint32_t segment_size;
} ending_search;

static err *note_in_ending(void *context, const wal_record *record)
{
    const ending_search *search = context;
    wal_ending *ending = search->ending;
    transaction_end ended;
    instant time = 0;
    if (record->end > search->until)
        return NULL;
    if (record->start > ending->last_record) {
        ending->last_record = record->start;
        ending->end = wal_record_next(record, search->segment_size);
    }
    if (wal_record_transaction_end(record, &ended) && ended.committed) {
        ending->last_commit = record->start;
        ending->commit_time = ended.time;
    }
    if (wal_record_time(record, &time))
        ending->latest_time = MAX(ending->latest_time, time);
    return NULL;
}

err *replay_ending(const wal_path *path, lsn until, wal_ending *out)
{
    uint32_t size = path->tree->segment_size;
    *out = (wal_ending){.searched_from = round_up(until, size)};
    wal_visitor visitor = {note_in_ending, &(ending_search){out, until, size}, KIB};
    for (int searched = 0; !out->last_commit && (searched < MAX_SEGMENTS_SEARCHED || !out->last_record);
         searched++) {
        lsn start = out->searched_from - size;
        if (out->searched_from == 0 || !timeline_segment_source(path->tree, path->history, start).timeline)
            break;
        TRY(replay_records(path, start, MIN(out->searched_from, until), &visitor));
        out->searched_from = start;
    }
    return NULL;
}

err *replay_complete_until(const wal_path *path, lsn until, const wal_ending *ending, instant *out)
{
    uint32_t size = path->tree->segment_size;
    segment_source last = timeline_segment_source(path->tree, path->history, segment_start(until - 1, size));
    wal_stamp stamp = {0};
    /* Tails are written only when there is WAL, so they prove no more than their records do. */
    while (last.tails && until > size) {
        until = segment_start(until - 1, size);
        last = timeline_segment_source(path->tree, path->history, until - size);
    }
    if (until % size == 0 && last.usable_until == until && !last.partial)
        TRY(err_ignore(ERR_CORRUPT,
                       stamp_read(path->archive, segment_name(last.timeline, until - 1, size).text, &stamp)));
    *out = MAX(ending->latest_time, stamp.finished);
    return NULL;
}

typedef struct {
    lsn from;
    instant time;
} time_search;

static err *note_first_time(void *context, const wal_record *record)
{
    time_search *search = context;
    return record->start >= search->from && wal_record_time(record, &search->time) ? replay_enough() : NULL;
}

err *replay_first_time(const wal_path *path, lsn from, instant *out)
{
    time_search search = {.from = from};
    lsn until = MIN(timeline_reach(path->tree, path->history, from).end,
                    from + MAX_SEGMENTS_SEARCHED * (lsn)path->tree->segment_size);
    err *e = until > from ? replay_records(path, from, until, &(wal_visitor){note_first_time, &search, KIB})
                          : NULL;
    *out = search.time;
    return e;
}
