/*
 * Finds and reads WAL files in the archive.
 *
 * A file's key ends in its codec's extension, which a reader cannot know. So a read first tries the codec of
 * the last file, and lists the name only if that key is absent. Whatever is read is checked against its name
 * as it streams by, so that a misplaced or truncated object is never taken for WAL.
 */
#include "archive/wal_objects.h"

#include <ctype.h>
#include <inttypes.h>
#include <string.h>

#include "archive/findings.h"
#include "archive/policy.h"
#include "archive/state.h"
#include "archive/united.h"
#include "archive/wal_notes.h"
#include "base/file.h"
#include "base/log.h"
#include "base/text.h"

#define RECORDING_SECONDS 5
#define LISTING_PAGE 1000
/* Enough for one name in every codec, and what sorts among those. */
#define OBJECTS_PER_NAME 16
/* Of a history file, which must be text. */
#define TEXT_OPENING 8
/* A zstd block holds at most 128 KiB. */
#define FIRST_BLOCK_BYTES (132 * KIB)

void wal_objects_free(wal_objects *objects)
{
    VEC_FREE(objects);
}

bool wal_object_parse(const store_object *listed, wal_object *out)
{
    const char *file = listed->key + strlen(WAL_FOLDER);
    codec c = codec_of_key(file);
    *out = (wal_object){.text = label_of("%.*s", (int)(strlen(file) - strlen(codec_extension(c))), file),
                        .codec = c,
                        .size = listed->size,
                        .modified = listed->modified};
    return wal_name_parse(out->text.text, &out->name);
}

/* The key that sorts just before every key whose name is at least `from`. */
static char *key_before(const char *from)
{
    int last = (int)strlen(from) - 1;
    return last < 0 ? NULL : str_format(WAL_FOLDER "%.*s%c~", last, from, from[last] - 1);
}

/* Two members of a united archive may have one file in different codecs. */
static bool repeats_last(const archive *a, const wal_objects *listed, const wal_object *object)
{
    return listed->count > 0 && archive_is_united(a) &&
           text_equal(VEC_LAST(listed)->text.text, object->text.text);
}

err *wal_objects_list(archive *a, const char *from, size_t limit, wal_objects *out)
{
    return wal_objects_list_with_marks(a, from, limit, out, NULL);
}

err *wal_objects_list_with_marks(archive *a, const char *from, size_t limit, wal_objects *out,
                                 wal_marks *marks)
{
    TRY(archive_load_branch(a));
    AUTO_FREE char *after = key_before(from);
    size_t wanted = limit ? out->count + limit : SIZE_MAX;
    for (size_t page = MIN(limit, LISTING_PAGE); out->count < wanted; page = LISTING_PAGE) {
        AUTO_LISTING store_listing listing = {0};
        TRY(store_list(a->store, &(store_query){.prefix = WAL_FOLDER, .start_after = after, .limit = page},
                       &listing));
        VEC_EACH (listed, &listing) {
            wal_object object;
            wal_mark mark;
            if (marks && out->count < wanted && wal_mark_parse(listed->key + strlen(WAL_FOLDER), &mark) &&
                !archive_inherits(a, mark.segment.timeline))
                VEC_PUSH(marks, (wal_mark){mark.kind, mark.segment, mark.offset, listed->size});
            if (out->count < wanted && wal_object_parse(listed, &object) &&
                !archive_inherits(a, object.name.timeline) && !repeats_last(a, out, &object))
                VEC_PUSH(out, object);
        }
        if (page == 0 || listing.count < page)
            break;
        str_replace(&after, str_copy(VEC_LAST(&listing)->key));
    }
    return NULL;
}

err *wal_object_find(archive *a, const char *name, wal_object *out)
{
    AUTO_FREE char *prefix = str_format(WAL_FOLDER "%s", name);
    AUTO_LISTING store_listing listing = {0};
    TRY(store_list(a->store, &(store_query){.prefix = prefix, .limit = OBJECTS_PER_NAME}, &listing));
    VEC_EACH (listed, &listing)
        if (wal_object_parse(listed, out) && text_equal(out->text.text, name))
            return NULL;
    return err_new(ERR_NOT_FOUND, "%s is not in %s", name, store_location(a->store));
}

err *wal_object_exists(archive *a, const char *name, bool *exists)
{
    wal_object found = {0};
    err *e = wal_object_find(a, name, &found);
    *exists = !e;
    return err_ignore(ERR_NOT_FOUND, e);
}

err *wal_object_check_other_codecs(archive *a, const char *name, codec c)
{
    wal_object found = {0};
    if (clock_elapsed() < a->sole_codec_until && a->sole_codec == c)
        return NULL;
    err *e = wal_object_find(a, name, &found);
    if (err_is(e, ERR_NOT_FOUND)) {
        a->sole_codec = c;
        a->sole_codec_until = clock_elapsed() + OWNER_FRESH_SECONDS;
    }
    if (e || found.codec == c)
        return err_ignore(ERR_NOT_FOUND, e);
    return err_new(ERR_CONFLICT, "%s is stored in %s", name, codec_name(found.codec));
}

char *wal_object_key(const char *name, codec c)
{
    return str_format(WAL_FOLDER "%s%s", name, codec_extension(c));
}

bool wal_text_opens_well(const void *text, size_t length)
{
    for (const uint8_t *c = text; c < (const uint8_t *)text + MIN(length, TEXT_OPENING); c++)
        if (!isprint(*c) && !isspace(*c))
            return false;
    return true;
}

typedef struct {
    wal_name name;
    sink out;
    uint8_t opening[SEGMENT_HEADER_SIZE];
    uint64_t length;
    uint64_t limit; /* for a segment, its size once the header has passed */
} inspection;

static err *inspect(void *context, const void *data, size_t length)
{
    inspection *seen = context;
    if (wal_name_holds_records(&seen->name) && seen->length < SEGMENT_HEADER_SIZE) {
        memcpy(seen->opening + seen->length, data, MIN(length, SEGMENT_HEADER_SIZE - seen->length));
        if (seen->length + length >= SEGMENT_HEADER_SIZE) {
            segment_header header;
            TRY(segment_header_parse(seen->opening, SEGMENT_HEADER_SIZE, &header));
            TRY(segment_header_check(&header, &seen->name));
            seen->limit = header.segment_size;
        }
    }
    if (!wal_name_holds_records(&seen->name) && seen->length < TEXT_OPENING &&
        !wal_text_opens_well(data, MIN(length, TEXT_OPENING - seen->length)))
        return err_new(ERR_CORRUPT, "it is not text");
    seen->length += length;
    if (seen->length > seen->limit)
        return err_new(ERR_CORRUPT, "it is longer than %" PRIu64 " bytes", seen->limit);
    err *e = sink_write(seen->out, data, length);
    return err_is(e, ERR_NOT_FOUND) ? err_as(ERR_SYSTEM, e) : e;
}

static err *read_stored(archive *a, const char *name, codec c, inspection *seen)
{
    AUTO_FREE char *key = wal_object_key(name, c);
    err *e = archive_read(a, key, archive_form_in(a, c), (sink){inspect, seen});
    if (seen->name.kind == WAL_TIMELINE_HISTORY)
        e = wal_note_read_history(a, key, seen->name.timeline, e, (sink){inspect, seen});
    TRY(e);
    if (!wal_name_holds_records(&seen->name) || seen->length == seen->limit)
        return NULL;
    return err_wrap(err_new(ERR_CORRUPT, "it holds only %" PRIu64 " bytes of a segment", seen->length),
                    "read %s/%s", store_location(a->store), key);
}

/* The archive that keeps the file: `a` or, for a branch, an ancestor. ERR_NOT_FOUND if none may. */
static err *route_file(archive *a, const char *name, wal_name *parsed, wal_route *route)
{
    if (!wal_name_parse(name, parsed))
        return err_new(ERR_INVALID, "\"%s\" is not the name of a WAL file", name);
    TRY(archive_route(a, parsed, route));
    return route->holder ? NULL : err_new(ERR_NOT_FOUND, "%s is no part of branch %s", name, a->branch_name);
}

err *wal_object_locate(archive *a, const char *name, wal_object *out, archive **holder)
{
    wal_name parsed;
    wal_route route = {a};
    TRY(route_file(a, name, &parsed, &route));
    if (holder)
        *holder = route.holder;
    return wal_object_find(route.holder, name, out);
}

/* `*c` is the codec to try first, and becomes the one that was read. */
static err *read_own(archive *a, const char *name, codec *c, bool looks_further, inspection *seen)
{
    err *e = read_stored(a, name, *c, seen);
    if (!err_is(e, ERR_NOT_FOUND) || !looks_further)
        return e;
    wal_object found = {0};
    err_free(e);
    TRY(wal_object_find(a, name, &found));
    return read_stored(a, name, *c = found.codec, seen);
}

typedef struct {
    archive *united;
    const char *name;
    wal_name parsed;
    archive *member;
    stored_finding damage;
} united_read;

/* A standby asks again every few seconds, so it is written only if it is new. */
static err *record_damage(void *argument)
{
    united_read *r = argument;
    cluster_identity owner;
    bool is_known = false;
    TRY(archive_owner(archive_main(r->united), &owner));
    lsn start = owner.segment_size ? wal_name_start(&r->parsed, owner.segment_size) : LSN_NEVER;
    if (start == LSN_NEVER)
        return NULL;
    r->damage.wal = (wal_range){r->parsed.timeline, start, start + owner.segment_size};
    AUTO_FREE char *key = finding_key(&r->damage);
    TRY(store_exists(r->member->store, key, &is_known));
    return is_known ? NULL : finding_put(archive_member_home(r->united, r->member), &r->damage);
}

/* The caller will not learn of damage that another member makes up for, so it is recorded here. */
static err *read_from_member(archive *member, void *argument, sink out)
{
    united_read *r = argument;
    inspection seen = {r->parsed, out, .limit = HISTORY_FILE_LIMIT};
    codec c = member->likely_codec;
    err *e = read_own(member, r->name, &c, true, &seen);
    if (seen.length > 0)
        member->likely_codec = c;
    if (!err_is(e, ERR_CORRUPT) || r->parsed.kind != WAL_SEGMENT)
        return e;
    AUTO_FREE char *key = wal_object_key(r->name, c);
    r->member = member;
    r->damage = (stored_finding){FOUND_DAMAGED_SEGMENT, .object = key, .problem = (char *)err_message(e)};
    log_and_free(LOG_DEBUG, err_wrap(run_shielded(RECORDING_SECONDS, record_damage, r), "record the damage"));
    return e;
}

static err *read_routed(archive *a, const char *name, codec c, bool looks_further, sink out)
{
    inspection seen = {.out = out, .limit = HISTORY_FILE_LIMIT};
    wal_route route = {a};
    cluster_identity owner;
    blanker cut = {out, UINT64_MAX};
    TRY(route_file(a, name, &seen.name, &route));
    if (route.holder != a && wal_name_holds_records(&seen.name)) {
        TRY(archive_owner(a, &owner));
        cut.kept = route.usable_until - wal_name_start(&seen.name, owner.segment_size);
        seen.out = blanker_sink(&cut);
    }
    if (archive_has_copies(a))
        return archive_read_from_members(route.holder, read_from_member,
                                         &(united_read){route.holder, name, seen.name}, seen.out);
    err *e = read_own(route.holder, name, &c, looks_further, &seen);
    if (seen.length > 0)
        a->likely_codec = c;
    return e;
}

err *wal_object_read(archive *a, const char *name, sink out)
{
    if (*name && text_equal(name, a->kept_name.text))
        return file_stream(a->kept_fd, name, 0, UINT64_MAX, out);
    return read_routed(a, name, a->likely_codec, true, out);
}

err *wal_object_keep(archive *a, const char *name, int fd)
{
    TRY(wal_object_read(a, name, file_writer_sink(&(file_writer){.fd = fd, .name = name})));
    a->kept_name = label_of("%s", name);
    a->kept_fd = fd;
    return NULL;
}

void wal_object_forget(archive *a)
{
    a->kept_name = (label){0};
}

err *wal_object_read_in(archive *a, const char *name, codec c, sink out)
{
    return read_routed(a, name, c, false, out);
}

static err *keep_opening(void *context, const void *data, size_t length)
{
    buf *opening = context;
    buf_append(opening, data, MIN(length, SEGMENT_HEADER_SIZE - opening->length));
    return opening->length == SEGMENT_HEADER_SIZE ? err_new(ERR_ENOUGH, "seen enough") : NULL;
}

/* Reads only the object's start. Decoding that ends in an error, so only what reached `out` counts. */
static err *read_first_block(archive *a, const wal_object *object, sink out)
{
    AUTO_FREE char *key = wal_object_key(object->text.text, object->codec);
    AUTO_BUF buf stored = {0};
    inspection seen = {.name = object->name, .out = out, .limit = HISTORY_FILE_LIMIT};
    TRY(store_read(a->store, key, 0, FIRST_BLOCK_BYTES, collector_sink(&(collector){&stored, SIZE_MAX}),
                   NULL));
    err_free(unwrap_bytes(archive_form_in(a, object->codec), &stored, (sink){inspect, &seen}));
    if (seen.length > 0)
        a->likely_codec = object->codec;
    return NULL;
}

err *wal_object_header(archive *a, const wal_object *object, segment_header *out)
{
    AUTO_BUF buf opening = {0};
    sink keep = {keep_opening, &opening};
    /* An lz4 block can hold 4 MiB. */
    if (object->codec != CODEC_LZ4)
        TRY(read_first_block(a, object, keep));
    if (opening.length < SEGMENT_HEADER_SIZE) {
        buf_truncate(&opening, 0);
        TRY(err_ignore(ERR_ENOUGH, wal_object_read_in(a, object->text.text, object->codec, keep)));
    }
    return segment_header_parse((const uint8_t *)buf_text(&opening), opening.length, out);
}

err *wal_object_history(archive *a, timeline_id timeline, history *out)
{
    AUTO_BUF buf text = {0};
    TRY(wal_object_read(a, history_name(timeline).text, collector_sink(&(collector){&text, SIZE_MAX})));
    return history_parse(timeline, &text, out);
}

static err *compare_history(archive *a, timeline_id timeline, const char *name, const buf *text)
{
    AUTO_BUF buf archived = {0};
    err *e = wal_object_read(a, name, collector_sink(&(collector){&archived, HISTORY_FILE_LIMIT}));
    /* We cannot read what WAL-G stored, so the server's own file is the best that we have. */
    if (key_failure_is_for_public_key(e)) {
        err_free(e);
        return wal_note_copy_history(a, timeline, text);
    }
    TRY(e);
    if (archived.length == text->length && memcmp(buf_text(&archived), buf_text(text), text->length) == 0)
        return NULL;
    return err_hint(err_new(ERR_CONFLICT, "%s already holds %s with different content, which was kept",
                            store_location(a->store), name),
                    "two servers were promoted to the same timeline: use the one that is the cluster");
}

err *wal_object_store_history(archive *a, timeline_id timeline, const buf *text)
{
    label name = history_name(timeline);
    err *e = compare_history(a, timeline, name.text, text);
    if (!err_is(e, ERR_NOT_FOUND))
        return e;
    err_free(e);
    envelope form = archive_form_now(a);
    AUTO_FREE char *key = wal_object_key(name.text, form.codec);
    AUTO_BUF buf stored = {0};
    TRY(wal_note_wrap_history(form, text, &stored));
    e = store_create_bytes(a->store, key, stored.data, stored.length);
    if (!err_is(e, ERR_CONFLICT))
        return e;
    err_free(e);
    return compare_history(a, timeline, name.text, text);
}
