#include "wal/replay.h"

#include "postgres/wal_record.h"

/* Bounds what a bulk load without commits can add to a restore. */
#define MAX_SEGMENTS_SEARCHED 8

typedef struct {
    sink out;
    uint64_t usable; /* bytes still to pass on unchanged */
} cutter;

static err *cut(void *context, const void *data, size_t length)
{
    static const char zeros[64 * KIB];
    cutter *c = context;
    size_t kept = MIN(length, c->usable);
    c->usable -= kept;
    if (kept > 0)
        TRY(sink_write(c->out, data, kept));
    for (size_t done = kept; done < length; done += sizeof zeros)
        TRY(sink_write(c->out, zeros, MIN(length - done, sizeof zeros)));
    return NULL;
}

err *replay_segment(archive *a, segment_source source, lsn start, uint32_t segment_size, sink out)
{
    label name = label_of("%s%s", segment_name(source.timeline, start, segment_size).text,
                          source.partial ? ".partial" : "");
    return wal_object_read(a, name.text, (sink){cut, &(cutter){out, source.usable_until - start}});
}

err *replay_records(archive *a, const timeline_tree *tree, const history *h, lsn from, lsn until,
                    const wal_visitor *visitor)
{
    uint32_t size = tree->segment_size;
    wal_reader *reader = wal_reader_new(visitor);
    err *e = NULL;
    for (lsn start = segment_start(from, size); !e && start < until; start += size) {
        segment_source source = timeline_segment_source(tree, h, start);
        source.usable_until = MIN(source.usable_until, until);
        label name = segment_name(history_segment_owner(h, start, size), start, size);
        e = source.timeline ? replay_segment(a, source, start, size, wal_reader_sink(reader))
                            : err_new(ERR_NOT_FOUND, "WAL segment %s is not in the archive", name.text);
        wal_extent extent = wal_reader_extent(reader);
        if (!e && extent.stopped && source.usable_until == start + size)
            e = err_new(ERR_CORRUPT, "WAL segment %s is damaged at %s: %s", name.text,
                        format_lsn(extent.sound_until).text, extent.stopped);
    }
    wal_reader_free(reader);
    return e;
}

static err *note_commit(void *context, const wal_record *record)
{
    last_commit *last = context;
    instant time = 0;
    if (wal_record_commit_time(record, &time))
        *last = (last_commit){true, record->start, time, last->searched_from};
    return NULL;
}

err *replay_last_commit(archive *a, const timeline_tree *tree, const history *h, lsn until, last_commit *out)
{
    uint32_t size = tree->segment_size;
    *out = (last_commit){.searched_from = round_up(until, size)};
    for (int searched = 0; !out->found && searched < MAX_SEGMENTS_SEARCHED && out->searched_from > 0;
         searched++) {
        lsn start = out->searched_from - size;
        if (!timeline_segment_source(tree, h, start).timeline)
            break;
        out->searched_from = start;
        /* The next segment may hold the end of a commit record. */
        TRY(replay_records(a, tree, h, start, MIN(start + 2 * (lsn)size, until),
                           &(wal_visitor){note_commit, out, 32}));
    }
    return NULL;
}
