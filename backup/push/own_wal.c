#include "backup/push/own_wal.h"

#include <fcntl.h>

#include "archive/wal_objects.h"
#include "base/file.h"
#include "postgres/wal_record.h"
#include "postgres/wal_stream.h"
#include "wal/blanked_records.h"
#include "wal/objects/tails.h"
#include "wal/receive/open_segment.h"

struct own_wal {
    archive *archive;
    wal_stream *stream;
    cluster_identity cluster;
    wal_stamp stamp; /* for all that it sends */

    /* The open segment. */
    open_segment *segment;
    tail_object tail; /* the bytes that are not stored yet, as a segment or as a tail */
    buf tail_bytes;
};

/*
 * Each segment's stamp says how far the archive is whole. We run ahead of the server's archiver, so we can
 * claim only what that has archived.
 */
static err *ask_archiver(session *sql, uint32_t segment_size, wal_stamp *stamp)
{
    AUTO_FREE char *last = NULL;
    wal_name name;
    TRY(session_value(sql,
                      "SELECT coalesce(last_archived_wal, '') FROM pg_stat_archiver "
                      "WHERE NOT pg_is_in_recovery() OR current_setting('archive_mode') = 'always'",
                      NULL, &last));
    stamp->unarchived = !last;
    if (!last || !wal_name_parse(last, &name) || name.kind == WAL_TIMELINE_HISTORY ||
        wal_name_start(&name, segment_size) == LSN_NEVER)
        return NULL;
    stamp->whole_until = wal_name_start(&name, segment_size) + (name.kind == WAL_SEGMENT ? segment_size : 0);
    return NULL;
}

err *own_wal_open(archive *a, const session *server, session *sql, bool archives, own_wal **out)
{
    wal_stream *stream = NULL;
    TRY(err_hint(wal_stream_open(server, NULL, &stream),
                 "--with-wal needs a role with REPLICATION, and a free WAL sender and replication slot"));
    const server_identity *identity = wal_stream_identity(stream);
    *out = NEW(own_wal);
    **out = (own_wal){a, stream, {identity->system_id, identity->segment_size}, {.unarchived = !archives}};
    return archives && sql ? ask_archiver(sql, identity->segment_size, &(*out)->stamp) : NULL;
}

static void drop_segment(own_wal *w)
{
    open_segment_free(w->segment);
    w->segment = NULL;
    buf_truncate(&w->tail_bytes, 0);
}

static err *store_tail(own_wal *w, size_t length)
{
    AUTO_BUF buf packed = {0};
    AUTO_BUF buf trailer = {0};
    w->tail.end = w->tail.begin + length;
    stamp_append(&w->stamp, CODEC_ZSTD, &trailer);
    TRY(tail_pack(w->archive, &w->tail, w->tail_bytes.data, &trailer, &packed));
    TRY(tail_store(w->archive, &w->tail, &packed));
    w->tail.begin = w->tail.end;
    buf_truncate(&w->tail_bytes, 0);
    return NULL;
}

static err *take_wal(void *context, timeline_id timeline, lsn position, const void *data, size_t length)
{
    own_wal *w = context;
    if (!w->segment) {
        w->segment = open_segment_new(w->archive, w->cluster, timeline, position, false);
        w->tail = (tail_object){timeline, position};
    }
    TRY(sink_write(open_segment_sink(w->segment), data, length));
    if ((position + length) % w->cluster.segment_size == 0) {
        TRY(open_segment_finish(w->segment, &w->stamp));
        TRY(open_segment_store(w->segment));
        drop_segment(w);
        return NULL;
    }
    /* Only segments that are larger than usual overflow. */
    if (w->tail_bytes.length + length > TAIL_MAX_LENGTH)
        TRY(store_tail(w, w->tail_bytes.length));
    buf_append(&w->tail_bytes, data, length);
    return NULL;
}

static err *take_history(void *context, timeline_id timeline, const buf *content)
{
    archive *a = ((own_wal *)context)->archive;
    return archive_inherits(a, timeline) ? NULL : wal_object_store_history(a, timeline, content);
}

/* The next timeline's first segment repeats what its parent had up to the fork. */
static err *end_timeline(void *context, timeline_id timeline, lsn fork)
{
    (void)timeline;
    (void)fork;
    drop_segment(context);
    return NULL;
}

void own_wal_start(own_wal *w, timeline_id timeline, lsn from, task_group *group)
{
    wal_stream_start(w->stream, timeline, from, (wal_consumer){take_wal, take_history, end_timeline, w},
                     group);
}

err *own_wal_finish(own_wal *w, timeline_id timeline, lsn end, bool from_standby)
{
    /* A primary finishes the segment in which its backup ends. */
    TRY(wal_stream_finish(w->stream, timeline, from_standby ? end : round_up(end, w->cluster.segment_size)));
    return w->tail_bytes.length > 0 && w->tail.begin < end ? store_tail(w, w->tail_bytes.length) : NULL;
}

void own_wal_close(own_wal *w)
{
    if (!w)
        return;
    wal_stream_close(w->stream);
    drop_segment(w);
    buf_free(&w->tail_bytes);
    free(w);
}

static err *take_from_file(void *context, const void *data, size_t length)
{
    own_wal *w = context;
    if (w->tail_bytes.length + length > TAIL_MAX_LENGTH)
        TRY(store_tail(w, w->tail_bytes.length));
    buf_append(&w->tail_bytes, data, length);
    return NULL;
}

/* Whole records never change, so those that the first reading finds sound are what the second stores. */
err *own_wal_copy_open_segment(archive *a, const char *data_directory, timeline_id timeline, lsn start,
                               uint32_t segment_size, lsn needed, bool *is_stored)
{
    AUTO_FREE char *path =
        str_format("%s/pg_wal/%s", data_directory, segment_name(timeline, start, segment_size).text);
    AUTO_CLOSE int fd = -1;
    AUTO_WAL_READER wal_reader *reader = wal_reader_new(NULL);
    /* A standby that is fed from the archive may have removed it, or never have had it under this name. */
    TRY(err_ignore(ERR_NOT_FOUND, file_open(path, O_RDONLY, &fd)));
    if (fd < 0)
        return NULL;
    TRY(blanked_records_undo_own(path, &fd));
    TRY(file_stream(fd, path, 0, UINT64_MAX, wal_reader_sink(reader)));
    wal_extent extent = wal_reader_extent(reader);
    if (!extent.stopped || extent.sound_until < needed || extent.sound_until >= start + segment_size)
        return NULL;
    own_wal w = {a, .tail = {timeline, start}};
    err *e = file_stream(fd, path, 0, extent.sound_until - start, (sink){take_from_file, &w});
    if (!e)
        e = store_tail(&w, w.tail_bytes.length);
    buf_free(&w.tail_bytes);
    *is_stored = !e;
    return e;
}

err *own_wal_stream_open_segment(archive *a, const session *server, timeline_id timeline, lsn start,
                                 bool *is_stored)
{
    own_wal *w = NULL;
    if (!server)
        return NULL;
    TRY(own_wal_open(a, server, NULL, true, &w));
    const server_identity *now = wal_stream_identity(w->stream);
    bool is_open = now->timeline == timeline && segment_start(now->flushed, now->segment_size) == start;
    task_group group;
    group_begin(&group);
    if (is_open)
        own_wal_start(w, timeline, start, &group);
    err *e = is_open ? own_wal_finish(w, timeline, now->flushed, true) : NULL;
    own_wal_close(w);
    TRY(group_end(&group, e));
    *is_stored = is_open;
    return NULL;
}
