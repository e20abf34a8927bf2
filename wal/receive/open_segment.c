#include "wal/receive/open_segment.h"

#include <string.h>

#include "archive/fan_out.h"
#include "archive/policy.h"
#include "archive/wal_notes.h"
#include "archive/wal_objects.h"
#include "postgres/wal_digest.h"
#include "wal/objects/sealer.h"
#include "wal/objects/wal_metadata.h"

/*
 * The level for catching up. At the usual one, a thread compresses only about as fast as a backend writes
 * WAL.
 */
#define HASTY_LEVEL (-3)

struct open_segment {
    archive *archive;
    cluster_identity cluster;
    label name;
    timeline_id timeline;
    lsn start;
    codec codec;
    bool is_plain;     /* not encrypted yet, since the archives have different keys */
    wal_digest *check; /* this and the next are freed at the last byte */
    wrapper *wrapper;
    digest content;
    lsn minimal; /* its first record that sets wal_level = minimal, or 0 */
    VEC(struct iovec) blocks;
    size_t size;
};

static err *keep_block(void *context, const void *data, size_t length)
{
    open_segment *segment = context;
    VEC_PUSH(&segment->blocks, (struct iovec){memcpy(mem_alloc(length), data, length), length});
    segment->size += length;
    return NULL;
}

open_segment *open_segment_new(archive *a, cluster_identity cluster, timeline_id timeline, lsn start,
                               bool in_haste)
{
    envelope form = archive_form_now(a);
    form.level = in_haste && form.level == CODEC_DEFAULT_LEVEL ? HASTY_LEVEL : form.level;
    static const keyring no_keys;
    bool is_plain = mirrors_have_other_keys(a);
    form.keys = is_plain ? &no_keys : form.keys;
    open_segment *segment = NEW(open_segment);
    *segment =
        (open_segment){.archive = a,
                       .cluster = cluster,
                       .name = segment_name(timeline, start, cluster.segment_size),
                       .timeline = timeline,
                       .start = start,
                       .codec = form.codec,
                       .is_plain = is_plain,
                       .check = wal_digest_new(start),
                       .wrapper = wrapper_new(form, cluster.segment_size, (sink){keep_block, segment})};
    encoder_use_threads(wrapper_encoder(segment->wrapper), archive_engine(a)->size.jobs);
    return segment;
}

static err *take_wal(void *context, const void *data, size_t length)
{
    open_segment *segment = context;
    TRY(err_wrap(sink_write(wal_digest_sink(segment->check), data, length), "WAL segment %s",
                 segment->name.text));
    return sink_write(wrapper_sink(segment->wrapper), data, length);
}

sink open_segment_sink(open_segment *segment)
{
    return (sink){take_wal, segment};
}

static void end_input(open_segment *segment)
{
    if (!segment->check)
        return;
    segment->minimal = wal_digest_minimal(segment->check);
    segment->content = wal_digest_finish(segment->check);
    segment->check = NULL;
}

err *open_segment_finish(open_segment *segment, const wal_stamp *stamp)
{
    AUTO_BUF buf trailer = {0};
    stamp_append(stamp, segment->codec, &trailer);
    end_input(segment);
    wal_note_set_content(segment->wrapper, segment->content);
    TRY(wrapper_finish(segment->wrapper, &trailer));
    wrapper_free(segment->wrapper);
    segment->wrapper = NULL;
    return NULL;
}

codec open_segment_codec(const open_segment *segment)
{
    return segment->codec;
}

size_t open_segment_size(const open_segment *segment)
{
    return segment->size;
}

err *open_segment_disagreement(const archive *a, const char *segment)
{
    return err_hint(err_new(ERR_CONFLICT, "%s already holds WAL of %s with different content, which was kept",
                            archive_location(a), segment),
                    "this server was set back in time, or two are writing the same timeline: stop the one "
                    "that should not, or give it an archive of its own");
}

static err *compare_with_archived(const open_segment *segment, archive *a)
{
    wal_digest *archived = wal_digest_new(segment->start);
    err *e = wal_object_read(a, segment->name.text, wal_digest_sink(archived));
    digest theirs = wal_digest_finish(archived);
    e = wal_note_read_digest(a, segment->name.text, e, &theirs);
    bool equal = digest_equal(theirs, segment->content);
    TRY(err_wrap(e, "compare %s with the archived copy", segment->name.text));
    return equal ? NULL : open_segment_disagreement(a, segment->name.text);
}

static err *create_object(const open_segment *segment, archive *a, const char *key)
{
    if (!segment->is_plain && !archives_share_key(segment->archive, a))
        return err_new(ERR_TRANSIENT, "%s was encrypted before this mirror was known", segment->name.text);
    if (!segment->is_plain || !keyring_writer(archive_keys(a)))
        return store_create(archive_store(a), key, segment->blocks.items, segment->blocks.count);
    AUTO_BUF buf sealed = {0};
    TRY(seal_bytes(archive_keys(a), key, segment->blocks.items, segment->blocks.count, &sealed));
    return store_create_bytes(archive_store(a), key, sealed.data, sealed.length);
}

static err *store_segment(const open_segment *segment, archive *a)
{
    AUTO_FREE char *key = wal_object_key(segment->name.text, segment->codec);
    TRY(archive_claim(a, segment->cluster));
    err *e = wal_object_check_other_codecs(a, segment->name.text, segment->codec);
    if (!e)
        e = create_object(segment, a, key);
    if (!err_is(e, ERR_CONFLICT))
        return e;
    err_free(e);
    return compare_with_archived(segment, a);
}

err *open_segment_store_in(const open_segment *segment, archive *a)
{
    TRY(store_segment(segment, a));
    TRY(wal_metadata_store(a, segment->name.text));
    return segment->minimal ? wal_mark_store(a, MARK_MINIMAL, segment->timeline, segment->minimal,
                                             segment->cluster.segment_size)
                            : NULL;
}

err *open_segment_store(const open_segment *segment)
{
    return open_segment_store_in(segment, segment->archive);
}

void open_segment_free(open_segment *segment)
{
    if (!segment)
        return;
    end_input(segment);
    wrapper_free(segment->wrapper);
    VEC_EACH (block, &segment->blocks)
        free(block->iov_base);
    VEC_FREE(&segment->blocks);
    free(segment);
}
