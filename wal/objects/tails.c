#include "wal/objects/tails.h"

#include "archive/findings.h"
#include "archive/united.h"
#include "archive/wal_notes.h"
#include "base/hash.h"
#include "base/log.h"
#include "base/text.h"
#include "base/wire.h"

/* A skippable frame's magic number and length, then our own tag. */
#define LABEL_OPENING                                                                                        \
    "\x5C\x2A\x4D\x18\x1C\x00\x00\x00"                                                                       \
    "WALCTAIL"
#define RECORDING_SECONDS 5
#define KEY_FIELDS 5
#define KEY_FIELD_WIDTH 9

void tail_list_free(tail_list *tails)
{
    VEC_FREE(tails);
}

/* Keys sort by the tail's end, so that a listing can leave out all that a reader has already. */
static char *key_opening(timeline_id timeline, lsn end)
{
    return str_format(TAIL_FOLDER "%08X-%08X-%08X", timeline, (uint32_t)(end >> 32), (uint32_t)end);
}

char *tail_key(const tail_object *tail)
{
    AUTO_FREE char *opening = key_opening(tail->timeline, tail->end);
    return str_format("%s-%08X-%08X" ZSTD_EXTENSION, opening, (uint32_t)(tail->end - tail->begin),
                      tail->nonce);
}

bool tail_parse_name(const char *name, tail_object *out)
{
    uint32_t fields[KEY_FIELDS];
    if (strlen(name) < (size_t)KEY_FIELDS * KEY_FIELD_WIDTH)
        return false;
    for (size_t i = 0; i < KEY_FIELDS; i++)
        fields[i] = (uint32_t)strtoul(name + i * KEY_FIELD_WIDTH, NULL, 16);
    lsn end = (lsn)fields[1] << 32 | fields[2];
    *out = (tail_object){fields[0], end - fields[3], end, fields[4]};
    AUTO_FREE char *canonical = tail_key(out);
    return out->timeline > 0 && out->begin < end && fields[3] <= TAIL_MAX_LENGTH &&
           text_equal(canonical + strlen(TAIL_FOLDER), name);
}

/* The frame's checksum covers the WAL, and this ties it to its place. */
void tail_append_label(const tail_object *tail, buf *out)
{
    buf_append(out, LABEL_OPENING, sizeof LABEL_OPENING - 1);
    wire_put(out, tail->timeline, 4);
    wire_put(out, tail->begin, 8);
    wire_put(out, tail->end, 8);
}

err *tail_pack(const archive *a, const tail_object *tail, const void *wal, const buf *stamp, buf *packed)
{
    AUTO_BUF buf place = {0};
    collector into = {packed, SIZE_MAX};
    wrapper *w = wrapper_new(archive_own_form(a), tail->end - tail->begin, collector_sink(&into));
    if (stamp)
        buf_append(&place, stamp->data, stamp->length);
    tail_append_label(tail, &place);
    wal_note_set_bytes(w, wal, tail->end - tail->begin);
    err *e = sink_write(wrapper_sink(w), wal, tail->end - tail->begin);
    if (!e)
        e = wrapper_finish(w, &place);
    wrapper_free(w);
    return e;
}

err *tail_store(archive *a, const tail_object *tail, const buf *packed)
{
    tail_object stored = *tail;
    stored.nonce = (uint32_t)random64();
    AUTO_FREE char *key = tail_key(&stored);
    return store_create_unique(archive_store(a), key, &(struct iovec){packed->data, packed->length}, 1);
}

static err *load_stored(archive *a, const tail_object *tail, void *wal)
{
    AUTO_FREE char *key = tail_key(tail);
    AUTO_BUF buf stored = {0};
    AUTO_BUF buf place = {0};
    TRY(store_get(archive_store(a), key, envelope_bound(tail->end - tail->begin), &stored));
    TRY(err_wrap(unwrap_cipher(archive_own_form(a), &stored), "read %s/%s", archive_location(a), key));
    tail_append_label(tail, &place);
    size_t packed_length = stored.length - place.length;
    err *e =
        stored.length > place.length && memcmp(stored.data + packed_length, place.data, place.length) == 0
            ? frame_unpack(LONE_ZSTD_FRAME, stored.data, packed_length, wal, tail->end - tail->begin)
            : err_new(ERR_CORRUPT, "it is cut short, or is not the tail that its key names");
    return err_wrap(e, "read %s/%s", archive_location(a), key);
}

typedef struct {
    archive *united;
    const tail_object *tail;
    uint8_t *wal;
} united_load;

/* Each archive gets the same WAL under its own nonces, and perhaps cut at other places. */
static err *load_from_other_tails(archive *member, const united_load *l, tail_object *read)
{
    AUTO_TAILS tail_list own = {0};
    lsn reach = l->tail->begin;
    TRY(tails_list_after(member, l->tail->timeline, reach, &own));
    VEC_EACH (tail, &own) {
        if (reach >= l->tail->end || tail->begin > reach || tail->end <= reach)
            continue;
        AUTO_FREE uint8_t *wal = mem_alloc(tail->end - tail->begin);
        *read = *tail;
        TRY(load_stored(member, tail, wal));
        lsn until = MIN(tail->end, l->tail->end);
        memcpy(l->wal + (reach - l->tail->begin), wal + (reach - tail->begin), until - reach);
        reach = until;
    }
    return reach == l->tail->end ? NULL
                                 : err_new(ERR_NOT_FOUND, "%s has no tail at %s", archive_location(member),
                                           format_lsn(reach).text);
}

typedef struct {
    archive *united, *member;
    tail_object tail;
    const err *damage;
} damaged_tail;

static err *record_damage(void *argument)
{
    const damaged_tail *d = argument;
    cluster_identity owner;
    TRY(archive_owner(archive_main(d->united), &owner));
    AUTO_FREE char *key = tail_key(&d->tail);
    lsn start = segment_start(d->tail.begin, MAX(owner.segment_size, 1));
    return finding_put(archive_member_home(d->united, d->member),
                       &(stored_finding){FOUND_DAMAGED_TAILS,
                                         .wal = {d->tail.timeline, start, start + owner.segment_size},
                                         .object = key, .problem = (char *)err_message(d->damage)});
}

/* `*read` is the tail that was read last. */
static err *load_equivalent(archive *a, const united_load *l, tail_object *read)
{
    err *e = load_stored(a, l->tail, l->wal);
    if (!err_is(e, ERR_NOT_FOUND))
        return e;
    err_free(e);
    return load_from_other_tails(a, l, read);
}

err *tail_load_equivalent(archive *a, const tail_object *tail, void *wal)
{
    return load_equivalent(a, &(united_load){a, tail, wal}, &(tail_object){0});
}

static err *load_from_member(archive *member, void *argument)
{
    const united_load *l = argument;
    damaged_tail d = {l->united, member, *l->tail};
    err *e = load_equivalent(member, l, &d.tail);
    d.damage = e;
    if (err_is(e, ERR_CORRUPT))
        log_and_free(LOG_DEBUG, run_shielded(RECORDING_SECONDS, record_damage, &d));
    return e;
}

err *tail_load(archive *a, const tail_object *tail, void *wal)
{
    return archive_has_copies(a) ? archive_try_members(a, load_from_member, &(united_load){a, tail, wal})
                                 : load_stored(a, tail, wal);
}

static int compare_places(const void *a, const void *b)
{
    const tail_object *left = a, *right = b;
    if (left->timeline != right->timeline)
        return left->timeline < right->timeline ? -1 : 1;
    return COMPARE(left->begin, right->begin);
}

static err *list(archive *a, const store_query *query, tail_list *out)
{
    AUTO_LISTING store_listing listing = {0};
    TRY(store_list(archive_store(a), query, &listing));
    VEC_EACH (listed, &listing) {
        tail_object tail;
        if (!tail_parse_name(listed->key + strlen(TAIL_FOLDER), &tail))
            continue;
        tail.size = listed->size;
        tail.modified = listed->modified;
        VEC_PUSH(out, tail);
    }
    VEC_SORT(out, compare_places);
    return NULL;
}

err *tails_list_all(archive *a, tail_list *out)
{
    return list(a, &(store_query){.prefix = TAIL_FOLDER}, out);
}

err *tails_list_after(archive *a, timeline_id timeline, lsn position, tail_list *out)
{
    AUTO_FREE char *prefix = str_format(TAIL_FOLDER "%08X-", timeline);
    AUTO_FREE char *after = key_opening(timeline, position + 1);
    return list(a, &(store_query){.prefix = prefix, .start_after = after}, out);
}

err *tails_remove(archive *a, const tail_list *tails, timeline_id timeline, lsn start, uint32_t segment_size)
{
    AUTO_STRINGS strings keys = {0};
    VEC_EACH (tail, tails)
        if (tail->timeline == timeline && segment_start(tail->begin, segment_size) == start)
            strings_add(&keys, tail_key(tail));
    return store_remove(archive_store(a), &keys);
}
