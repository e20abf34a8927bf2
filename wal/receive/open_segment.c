#include "wal/receive/open_segment.h"

#include <string.h>

#include "archive/policy.h"
#include "archive/wal_objects.h"
#include "postgres/wal_digest.h"

/* One server process can write WAL about as fast as one thread compresses it. */
#define HASTY_LEVEL (-3)

struct open_segment {
    archive *archive;
    cluster_identity cluster;
    label name;
    timeline_id timeline;
    lsn start;
    codec codec;
    wal_digest *check; /* these two end with the last byte */
    wrapper *wrapper;
    digest content;
    lsn minimal; /* its first record that sets wal_level = minimal, or 0 */
    VEC(struct iovec) pieces;
    size_t size;
};

static err *keep_piece(void *context, const void *data, size_t length)
{
    open_segment *d = context;
    VEC_PUSH(&d->pieces, (struct iovec){memcpy(mem_alloc(length), data, length), length});
    d->size += length;
    return NULL;
}

open_segment *open_segment_new(archive *a, cluster_identity cluster, timeline_id timeline, lsn start,
                               bool in_haste)
{
    envelope form = archive_form_now(a);
    form.level = in_haste && form.level == CODEC_DEFAULT_LEVEL ? HASTY_LEVEL : form.level;
    open_segment *d = NEW(open_segment);
    *d = (open_segment){.archive = a,
                        .cluster = cluster,
                        .name = segment_name(timeline, start, cluster.segment_size),
                        .timeline = timeline,
                        .start = start,
                        .codec = form.codec,
                        .check = wal_digest_new(start),
                        .wrapper = wrapper_new(form, cluster.segment_size, (sink){keep_piece, d})};
    encoder_use_threads(wrapper_encoder(d->wrapper), archive_engine(a)->size.jobs);
    return d;
}

static err *take_wal(void *context, const void *data, size_t length)
{
    open_segment *d = context;
    TRY(err_wrap(sink_write(wal_digest_sink(d->check), data, length), "WAL segment %s", d->name.text));
    return sink_write(wrapper_sink(d->wrapper), data, length);
}

sink open_segment_sink(open_segment *d)
{
    return (sink){take_wal, d};
}

static void end_input(open_segment *d)
{
    if (!d->wrapper)
        return;
    d->minimal = wal_digest_minimal(d->check);
    d->content = wal_digest_finish(d->check);
    wrapper_free(d->wrapper);
    d->wrapper = NULL;
}

err *open_segment_finish(open_segment *d, const wal_stamp *stamp)
{
    AUTO_BUF buf trailer = {0};
    stamp_append(stamp, d->codec, &trailer);
    TRY(wrapper_finish(d->wrapper, &trailer));
    end_input(d);
    return NULL;
}

codec open_segment_codec(const open_segment *d)
{
    return d->codec;
}

size_t open_segment_size(const open_segment *d)
{
    return d->size;
}

err *open_segment_disagreement(const archive *a, const char *segment)
{
    return err_hint(err_new(ERR_CONFLICT, "%s already holds WAL of %s with different content, which was kept",
                            archive_location(a), segment),
                    "this server was set back in time, or two are writing the same timeline: stop the one "
                    "that should not, or give it an archive of its own");
}

static err *compare_with_archived(const open_segment *d)
{
    wal_digest *archived = wal_digest_new(d->start);
    err *e = wal_object_read(d->archive, d->name.text, wal_digest_sink(archived));
    bool equal = digest_equal(wal_digest_finish(archived), d->content);
    TRY(err_wrap(e, "compare %s with the archived copy", d->name.text));
    return equal ? NULL : open_segment_disagreement(d->archive, d->name.text);
}

static err *store_segment(const open_segment *d)
{
    AUTO_FREE char *key = wal_object_key(d->name.text, d->codec);
    TRY(archive_claim(d->archive, d->cluster));
    err *e = wal_object_check_other_codecs(d->archive, d->name.text, d->codec);
    if (!e)
        e = store_create(archive_store(d->archive), key, d->pieces.items, d->pieces.count);
    if (!err_is(e, ERR_CONFLICT))
        return e;
    err_free(e);
    return compare_with_archived(d);
}

err *open_segment_store(const open_segment *d)
{
    TRY(store_segment(d));
    return d->minimal
               ? wal_mark_store(d->archive, MARK_MINIMAL, d->timeline, d->minimal, d->cluster.segment_size)
               : NULL;
}

void open_segment_free(open_segment *d)
{
    if (!d)
        return;
    end_input(d);
    VEC_EACH (piece, &d->pieces)
        free(piece->iov_base);
    VEC_FREE(&d->pieces);
    free(d);
}
