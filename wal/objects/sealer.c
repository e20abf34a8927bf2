#include "wal/objects/sealer.h"

#include <string.h>

#include "archive/wal_notes.h"
#include "archive/wal_objects.h"
#include "base/text.h"
#include "base/wire.h"
#include "postgres/wal_digest.h"
#include "wal/objects/stamp.h"
#include "wal/objects/tails.h"

struct sealer {
    wrapper *wrapper;
    decoder *decoder; /* NULL if the object gets no note */
    codec codec;
    enum { SEGMENT, TAIL, HISTORY, OTHER_FILE } kind;
    tail_object tail;
    buf ending;      /* of the compressed bytes */
    buf opening;     /* a segment's header, or all of a history file */
    uint64_t length; /* of a segment so far */
    uint32_t segment_size;
    wal_digest *records; /* of a segment, once its header has come */
    hasher *bytes;       /* of a tail or another file */
};

static err *take_segment(sealer *s, wire in)
{
    s->length += in.left;
    if (!s->records) {
        segment_header header;
        if (!wire_gather(&in, &s->opening, SEGMENT_HEADER_SIZE))
            return NULL;
        TRY(segment_header_parse((const uint8_t *)s->opening.data, SEGMENT_HEADER_SIZE, &header));
        s->segment_size = header.segment_size;
        s->records = wal_digest_new(header.page.address);
        TRY(sink_write(wal_digest_sink(s->records), s->opening.data, s->opening.length));
    }
    return sink_write(wal_digest_sink(s->records), in.at, in.left);
}

static err *take_content(void *context, const void *data, size_t length)
{
    sealer *s = context;
    if (s->kind == SEGMENT)
        return take_segment(s, (wire){data, length});
    if (s->kind == HISTORY)
        return sink_write(collector_sink(&(collector){&s->opening, HISTORY_FILE_LIMIT}), data, length);
    hasher_add(s->bytes, data, length);
    return NULL;
}

/* Returns whether the key is that of a WAL file or a tail. */
static bool find_kind(sealer *s, const char *key)
{
    wal_object file;
    s->kind = TAIL;
    if (text_starts_with(key, TAIL_FOLDER))
        return tail_parse_name(key + strlen(TAIL_FOLDER), &s->tail);
    if (!text_starts_with(key, WAL_FOLDER) || !wal_object_parse(&(store_object){(char *)key}, &file))
        return false;
    s->kind = file.name.kind == WAL_SEGMENT            ? SEGMENT
              : file.name.kind == WAL_TIMELINE_HISTORY ? HISTORY
                                                       : OTHER_FILE;
    return true;
}

sealer *sealer_new(const keyring *keys, const char *key, sink out)
{
    sealer *s = NEW(sealer);
    s->wrapper = wrapper_new((envelope){CODEC_NONE, 0, keys}, ANY_LENGTH, out);
    if (encryptor_note(wrapper_encryptor(s->wrapper)) && find_kind(s, key)) {
        s->codec = codec_of_key(key);
        s->decoder = decoder_new(s->codec, (sink){take_content, s});
        s->bytes = hasher_new();
    }
    return s;
}

static void give_up_note_on(sealer *s, err *e)
{
    if (err_succeeded(e))
        return;
    decoder_free(s->decoder);
    s->decoder = NULL;
}

static err *take_compressed(void *context, const void *data, size_t length)
{
    sealer *s = context;
    if (s->decoder) {
        TRY(sink_write(end_keeper_sink(&(end_keeper){&s->ending, STAMP_SIZE + TAIL_LABEL_SIZE}), data,
                       length));
        give_up_note_on(s, sink_write(decoder_sink(s->decoder), data, length));
    }
    return sink_write(wrapper_sink(s->wrapper), data, length);
}

sink sealer_sink(sealer *s)
{
    return (sink){take_compressed, s};
}

/* A note's text is readable, and an object without a stamp ends in WAL. So the trailer is encoded anew. */
static void append_trailer(sealer *s, buf *out)
{
    wal_stamp stamp;
    if (s->kind == TAIL)
        buf_truncate(&s->ending, s->ending.length - MIN(s->ending.length, TAIL_LABEL_SIZE));
    if (err_succeeded(stamp_parse(&s->ending, &stamp)))
        stamp_append(&stamp, s->codec, out);
    if (s->kind == TAIL)
        tail_append_label(&s->tail, out);
}

static void fill_note(sealer *s, cipher_note *note)
{
    if (s->kind == HISTORY) {
        wal_note_set_history(s->wrapper, &s->opening);
    } else if (s->kind == SEGMENT) {
        note->content = wal_digest_finish(s->records);
        s->records = NULL;
    } else {
        note->content = hasher_finish(s->bytes);
        s->bytes = NULL;
    }
    if (s->kind == SEGMENT || s->kind == TAIL)
        append_trailer(s, &note->text);
}

err *sealer_finish(sealer *s)
{
    if (s->decoder)
        give_up_note_on(s, decoder_finish(s->decoder));
    /* The digest passes over what follows a switch record, so it would not show that some of that is missing.
     */
    if (s->decoder && s->length == s->segment_size)
        fill_note(s, encryptor_note(wrapper_encryptor(s->wrapper)));
    return wrapper_finish(s->wrapper, NULL);
}

void sealer_free(sealer *s)
{
    wrapper_free(s->wrapper);
    decoder_free(s->decoder);
    wal_digest_finish(s->records);
    if (s->bytes)
        hasher_finish(s->bytes);
    buf_free(&s->ending);
    buf_free(&s->opening);
    free(s);
}

err *seal_bytes(const keyring *keys, const char *key, const struct iovec *blocks, size_t count, buf *out)
{
    collector into = {out, SIZE_MAX};
    sealer *s = sealer_new(keys, key, collector_sink(&into));
    err *e = NULL;
    for (size_t i = 0; i < count && !e; i++)
        e = sink_write(sealer_sink(s), blocks[i].iov_base, blocks[i].iov_len);
    if (!e)
        e = sealer_finish(s);
    sealer_free(s);
    return e;
}
