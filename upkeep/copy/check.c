#include "upkeep/copy/check.h"

#include <inttypes.h>
#include <string.h>

#include "backup/catalog/readings.h"
#include "backup/format/layout.h"
#include "base/wire.h"
#include "postgres/wal_reader.h"
#include "storage/crypto/key_ids.h"
#include "storage/download.h"
#include "wal/objects/tails.h"

typedef struct {
    sink out;
    unwrapper *unwrapper; /* NULL if the bytes only pass through */
    err *refusal;         /* of the content */
    hasher *hasher;
    uint64_t length;
    buf pending; /* a segment's header, or a part's next frame, as far as it has come */

    wal_name name;
    wal_reader *records; /* of a whole segment */
    uint32_t segment_size;

    chain_part *part; /* of a part with frames */
    size_t frame;
} checker;

bool content_wal_name(const char *key, wal_name *out)
{
    if (!text_starts_with(key, WAL_FOLDER))
        return false;
    const char *file = key + strlen(WAL_FOLDER), *dot = strrchr(file, '.');
    AUTO_FREE char *stem = str_copy_n(file, dot ? (size_t)(dot - file) : 0);
    return wal_name_parse(file, out) || (codec_of_key(file) != CODEC_NONE && wal_name_parse(stem, out));
}

bool content_wal_finding(const char *key, uint32_t segment_size, stored_finding *out)
{
    wal_name name;
    tail_object tail;
    if (content_wal_name(key, &name) && name.kind == WAL_SEGMENT)
        *out = (stored_finding){FOUND_DAMAGED_SEGMENT,
                                .wal = {name.timeline, wal_name_start(&name, segment_size)}};
    else if (text_starts_with(key, TAIL_FOLDER) && tail_parse_name(key + strlen(TAIL_FOLDER), &tail))
        *out = (stored_finding){FOUND_DAMAGED_TAILS,
                                .wal = {tail.timeline, segment_start(tail.begin, segment_size)}};
    else
        return false;
    out->wal.end = out->wal.begin + segment_size;
    out->object = (char *)key;
    return out->wal.begin != LSN_NEVER;
}

static err *check_segment(checker *c, const uint8_t *data, size_t length)
{
    if (c->pending.length < SEGMENT_HEADER_SIZE) {
        buf_append(&c->pending, data, MIN(length, SEGMENT_HEADER_SIZE - c->pending.length));
        if (c->pending.length == SEGMENT_HEADER_SIZE) {
            segment_header header;
            TRY(segment_header_parse((const uint8_t *)c->pending.data, SEGMENT_HEADER_SIZE, &header));
            TRY(segment_header_check(&header, &c->name));
            c->segment_size = header.segment_size;
        }
    }
    if (c->segment_size && c->length > c->segment_size)
        return err_new(ERR_CORRUPT, "it is longer than a segment");
    return sink_write(wal_reader_sink(c->records), data, length);
}

static err *check_frames(checker *c, const uint8_t *data, size_t length)
{
    const part_index *index = &c->part->index;
    for (wire in = {data, length}; in.left > 0;) {
        if (c->frame == index->frames.count)
            return err_new(ERR_CORRUPT, "it is longer than its index says");
        if (!wire_gather(&in, &c->pending, index->frames.items[c->frame].size))
            break;
        for (index_extent extent = {0}; index_next_extent(index, c->frame, &extent);)
            TRY(chain_part_check(c->part, extent.entry, extent.slot,
                                 (const uint8_t *)c->pending.data + extent.at, extent.length));
        buf_truncate(&c->pending, 0);
        c->frame++;
    }
    return NULL;
}

static err *check_content(void *context, const void *data, size_t length)
{
    checker *c = context;
    hasher_add(c->hasher, data, length);
    c->length += length;
    return c->records ? check_segment(c, data, length) : c->part ? check_frames(c, data, length) : NULL;
}

static err *check_end(checker *c)
{
    TRY(unwrapper_finish(c->unwrapper));
    if (c->records && (!c->segment_size || c->length != c->segment_size))
        return err_new(ERR_CORRUPT, "it holds only %" PRIu64 " bytes of a segment", c->length);
    if (c->part && c->frame < c->part->index.frames.count)
        return err_new(ERR_CORRUPT, "it is shorter than its index says");
    return NULL;
}

/*
 * An ERR_KEY may mean damage or just another key. `judge` decides at the end, so the bytes go on until then.
 */
static err *check_and_pass_on(void *context, const void *data, size_t length)
{
    checker *c = context;
    if (c->unwrapper && !c->refusal)
        c->refusal = sink_write(unwrapper_sink(c->unwrapper), data, length);
    if (c->refusal && !err_is(c->refusal, ERR_KEY))
        return err_new(ERR_ENOUGH, "the content was refused");
    return sink_write(c->out, data, length);
}

static bool is_checkable(const char *key, const content_rules *rules)
{
    wal_name name;
    if (rules->member)
        return strstr(key, "/" PARTS_FOLDER) ||
               (strstr(key, "/" INDEX_FOLDER) && text_ends_with(key, ".zst") && !key_is_accessory(key));
    if (content_wal_name(key, &name))
        return name.kind != WAL_BACKUP_HISTORY;
    return text_starts_with(key, OWN_FOLDER) && codec_of_key(key) != CODEC_NONE;
}

static err *load_part(checker *c, const chain_member *member, const char *key)
{
    for (size_t number = 0; chain_member_has_frames(member) && number < member->index.parts.count; number++) {
        AUTO_FREE char *its_key =
            part_key(member->backup->name, member->index.parts.items[number].name, member->index.codec);
        if (text_equal(key, its_key))
            return chain_part_load(member, number, &c->part);
    }
    return NULL;
}

static bool has_key(archive *a, const char *key, const content_rules *rules)
{
    stored_finding place;
    if (rules->member)
        return reading_has_key_for(rules->member->backup);
    return content_wal_finding(key, rules->segment_size, &place) && place.kind == FOUND_DAMAGED_SEGMENT &&
           reading_has_key_for_wal(a, place.wal);
}

static err *judge(archive *a, const char *key, const content_rules *rules, checker *c, content_verdict *out)
{
    const char *location = archive_location(a);
    err *e = c->refusal ? c->refusal : check_end(c);
    wal_extent extent = c->records ? wal_reader_extent(c->records) : (wal_extent){0};
    c->refusal = NULL;
    if (key_failure_is_certain(e) || (err_is(e, ERR_KEY) && !has_key(a, key, rules)))
        out->state = CONTENT_NEEDS_KEY;
    else if (err_is(e, ERR_KEY) || err_is(e, ERR_CORRUPT) || err_is(e, ERR_NOT_FOUND))
        *out = (content_verdict){CONTENT_DAMAGED, str_format("%s/%s: %s", location, key, err_message(e))};
    else if (e)
        return e;
    else if (extent.stopped)
        *out = (content_verdict){CONTENT_FLAWED,
                                 str_format("%s/%s: at %s, %s", location, key,
                                            format_lsn(extent.sound_until).text, extent.stopped)};
    else
        out->state = CONTENT_SOUND;
    err_free(e);
    return NULL;
}

err *content_read(archive *a, const char *key, const content_rules *rules, sink out, content_verdict *verdict)
{
    checker c = {out};
    *verdict = (content_verdict){is_checkable(key, rules) ? CONTENT_NEEDS_KEY : CONTENT_PLAIN};
    if (verdict->state == CONTENT_PLAIN || rules->lacks_key)
        return download_object(archive_engine(a), archive_store(a), key, out);
    c.hasher = hasher_new();
    c.unwrapper = unwrapper_new(archive_form_in(a, codec_of_key(key)), (sink){check_content, &c});
    if (content_wal_name(key, &c.name) && c.name.kind == WAL_SEGMENT)
        c.records = wal_reader_new(NULL);
    c.refusal = rules->member ? load_part(&c, rules->member, key) : NULL;
    err *e = err_ignore(
        ERR_ENOUGH, download_object(archive_engine(a), archive_store(a), key, (sink){check_and_pass_on, &c}));
    if (!e)
        e = judge(a, key, rules, &c, verdict);
    verdict->content = hasher_finish(c.hasher);
    err_free(c.refusal);
    unwrapper_free(c.unwrapper);
    wal_reader_free(c.records);
    if (c.part)
        chain_part_release(c.part);
    buf_free(&c.pending);
    return e;
}
