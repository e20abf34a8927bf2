#include "recovery/restore/wal_prefetch.h"

#include "archive/wal_objects.h"
#include "backup/catalog/readings.h"
#include "base/file.h"
#include "base/log.h"
#include "base/staged.h"
#include "wal/hooks/unreplayable.h"
#include "wal/timeline/gap_evidence.h"

/* The default of max_wal_size, so pg_wal is sized for it. The hooks' worker takes over from there. */
#define PREFETCH_BYTES GIB
#define PREFETCH_THREADS 4
#define SEGMENTS_TO_START_ON 4
/* So few are fetched all at once, in one round trip. */
#define SHORT_REPLAY_SEGMENTS 8

typedef struct {
    file_writer file;
    wal_reader *reader;
} tee;

/* What one segment shows. */
typedef struct {
    lsn from;
    server_limits limits;
    lsn minimal; /* its first record from `from` on that sets wal_level = minimal, or 0 */
    bool is_damaged;
    bool notes_relations;
    named_relations named;
} sighting;

typedef struct {
    const wal_path *path;
    lsn from, first;
    char *folder;
    bool notes_relations;
    size_t count;
    sighting *seen; /* one for each segment */
} prefetcher;

static err *note_record(void *context, const wal_record *record)
{
    sighting *seen = context;
    server_limits changed;
    if (seen->notes_relations)
        named_relations_note(&seen->named, record);
    if (wal_record_changes_limits(record, &changed))
        limits_raise(&seen->limits, &changed);
    if (wal_record_turns_minimal(record) && record->start >= seen->from && !seen->minimal)
        seen->minimal = record->start;
    return NULL;
}

static void note_damage(archive *a, segment_source source, lsn start, uint32_t size, const err *e)
{
    AUTO_FREE char *key =
        wal_object_key(segment_name(source.timeline, start, size).text, archive_likely_codec(a));
    reading_found_damaged_wal(a, &(stored_finding){source.tails ? FOUND_DAMAGED_TAILS : FOUND_DAMAGED_SEGMENT,
                                                   .wal = {source.timeline, start, start + size},
                                                   .object = key, .problem = (char *)err_message(e)});
}

static err *write_and_read(void *context, const void *data, size_t length)
{
    tee *t = context;
    TRY(sink_write(file_writer_sink(&t->file), data, length));
    return sink_write(wal_reader_sink(t->reader), data, length);
}

static err *fetch_segment(void *context, size_t index, void *sightings)
{
    const prefetcher *p = context;
    sighting *seen = (sighting *)sightings + index;
    seen->from = p->from;
    seen->notes_relations = p->notes_relations;
    uint32_t size = p->path->tree->segment_size;
    lsn start = p->first + index * size;
    segment_source source = timeline_segment_source(p->path->tree, p->path->history, start);
    /* If only some of the segment can be used, wal-fetch decides what to do when the server asks for it. */
    if (source.usable_until != start + size)
        return NULL;
    AUTO_FREE char *path = path_join(p->folder, segment_name(source.timeline, start, size).text);
    AUTO_STAGED staged_file file = STAGED_NONE;
    TRY(staged_open(p->folder, &file));
    tee t = {{.fd = file.fd, .name = path},
             wal_reader_new(&(wal_visitor){note_record, seen, WAL_RECORD_KEEP_BLOCKS})};
    err *e = replay_segment(p->path->archive, source, start, size, (sink){write_and_read, &t});
    seen->is_damaged = err_is(e, ERR_CORRUPT);
    if (seen->is_damaged)
        note_damage(p->path->archive, source, start, size, e);
    if (!e && seen->minimal)
        unreplayable_note(p->path->archive, source.timeline, seen->minimal, size);
    if (!e)
        e = staged_commit(&file, path, STAGED_REPLACE | STAGED_DURABLE);
    wal_reader_free(t.reader);
    if (!seen->is_damaged)
        return e;
    log_and_free(LOG_WARNING, err_wrap(e, "fetch WAL ahead"));
    return NULL;
}

static err *fetch_segments(void *argument)
{
    prefetcher *p = argument;
    unsigned threads = p->count <= SHORT_REPLAY_SEGMENTS ? SHORT_REPLAY_SEGMENTS : PREFETCH_THREADS;
    return run_for_each(threads, p->seen, p->count, fetch_segment, p);
}

/* The server asks for the history of the timeline that it follows twice, before it replays anything. */
static err *fetch_history(void *argument)
{
    const prefetcher *p = argument;
    timeline_id id = history_timeline(p->path->history);
    const timeline *followed = timeline_tree_find(p->path->tree, id);
    if (!followed || !followed->has_history_file)
        return NULL;
    AUTO_FREE char *path = path_join(p->folder, history_name(id).text);
    AUTO_BUF buf text = {0};
    err *e = wal_object_read(p->path->archive, history_name(id).text,
                             collector_sink(&(collector){&text, SIZE_MAX}));
    if (!e)
        e = file_replace(path, text.data, text.length);
    /* The segments must be read all the same, for what they show. */
    log_and_free(LOG_DEBUG, err_wrap(e, "fetch a history ahead"));
    return NULL;
}

err *wal_prefetch(const wal_path *path, lsn from, lsn until, lsn vital_until, const char *data_directory,
                  uint64_t room, bool accept_gap, server_limits *limits, named_relations *named)
{
    uint32_t size = path->tree->segment_size;
    AUTO_FREE char *folder = str_format("%s/pg_wal/" PREFETCHED_FOLDER, data_directory);
    lsn first = segment_start(from, size);
    size_t count = MIN(divide_up(until - first, size), MIN(PREFETCH_BYTES, room) / size);
    AUTO_FREE sighting *seen = mem_zeroed(count, sizeof(sighting));
    prefetcher p = {path, from, first, folder, named != NULL, count, seen};
    err *e = count > 0 ? dir_create_all(folder) : NULL;
    if (!e && count > 0)
        e = RUN_TOGETHER(&p, fetch_segments, fetch_history);
    for (size_t i = 0; named && i < count; i++) {
        named_relations_add_all(named, &seen[i].named);
        VEC_FREE(&seen[i].named);
    }
    if (err_is(e, ERR_CANCELLED))
        return e;
    log_and_free(LOG_WARNING, err_wrap(e, "fetch WAL ahead"));
    for (size_t i = 0; i < count; i++) {
        lsn record = seen[i].minimal;
        lsn start = p.first + i * size;
        limits_raise(limits, &seen[i].limits);
        if (seen[i].is_damaged && start < vital_until)
            return err_hint(err_new(ERR_CORRUPT, "WAL segment %s, which the backup needs, is damaged",
                                    timeline_segment_name(path->tree, path->history, start).text),
                            "run this again, which takes another backup if there is one");
        if (record && record < until && !accept_gap)
            return err_hint(
                unreplayable_error(history_segment_owner(path->history, segment_start(record, size), size),
                                   record, size),
                "only a backup taken after that holds what was written then; --accept-gap recovers up to %s "
                "and gives up all that follows",
                format_lsn(record).text);
    }
    return NULL;
}

uint64_t wal_prefetch_to_start_on(lsn from, lsn until, uint32_t segment_size)
{
    uint64_t all = divide_up(until - segment_start(from, segment_size), segment_size);
    return (all <= SHORT_REPLAY_SEGMENTS ? all : SEGMENTS_TO_START_ON) * segment_size;
}
