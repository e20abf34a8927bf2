/*
 * A segment is good if it decodes, has this cluster's header, passes the CRC of every record, and joins the
 * sound segments on both sides of it. The last test keeps out a segment that another server wrote under the
 * same name. A segment that is sound by itself is never replaced, since nothing says which of two is the
 * right one.
 *
 * The compressed bytes are kept as they are, with the sender's stamp, and only another key's encryption is
 * renewed.
 */
#include "upkeep/repair/wal.h"

#include <string.h>

#include "archive/united.h"
#include "archive/wal_objects.h"
#include "base/text.h"
#include "postgres/wal_reader.h"
#include "upkeep/copy/check.h"
#include "wal/objects/sealer.h"
#include "wal/objects/tails.h"

typedef struct {
    label text;
    wal_name name;
    char *damaged_key; /* NULL if the file is missing */
} wal_file;

/* Whether the records run on to the end of the last of these segments. `second` may be NULL. */
static bool records_run_through(const buf *first, const buf *second)
{
    AUTO_WAL_READER wal_reader *reader = wal_reader_new(NULL);
    err *e = sink_write(wal_reader_sink(reader), first->data, first->length);
    if (!e && second)
        e = sink_write(wal_reader_sink(reader), second->data, second->length);
    return err_succeeded(e) && !wal_reader_extent(reader).stopped;
}

static err *check_neighbour(const repair *r, const wal_file *file, const buf *content, bool follows)
{
    AUTO_BUF buf other = {0};
    uint32_t size = (uint32_t)content->length;
    lsn start = wal_name_start(&file->name, size);
    label name = segment_name(file->name.timeline, follows ? start + size : start - size, size);
    err *e = wal_object_read(r->archive, name.text, collector_sink(&(collector){&other, size}));
    if (e)
        return repair_own_failure(err_ignore_if(repair_is_about_content(e), e));
    if (!records_run_through(&other, NULL) ||
        records_run_through(follows ? content : &other, follows ? &other : content))
        return NULL;
    return err_new(ERR_CORRUPT, "its %s does not join %s", file->text.text, name.text);
}

static err *check_content(const repair *r, const wal_file *file, const buf *content)
{
    AUTO_HISTORY history parsed = {0};
    segment_header header;
    if (file->name.kind == WAL_TIMELINE_HISTORY)
        return history_parse(file->name.timeline, content, &parsed);
    if (!wal_name_holds_records(&file->name))
        return NULL;
    TRY(segment_header_parse((const uint8_t *)buf_text(content), content->length, &header));
    TRY(segment_header_check(&header, &file->name));
    if (content->length != header.segment_size ||
        (r->owner.system_id && header.system_id != r->owner.system_id))
        return err_new(ERR_CORRUPT, "its %s is cut short, or is another cluster's", file->text.text);
    if (file->name.kind == WAL_PARTIAL)
        return NULL;
    return records_run_through(content, NULL)
               ? NULL
               : err_new(ERR_CORRUPT, "the records of its %s break off", file->text.text);
}

/* Sets `packed` to the stored bytes without their encryption. */
static err *load_file(const repair *r, archive *from, const char *key, const wal_file *file, buf *packed,
                      buf *content)
{
    static const keyring no_keys;
    size_t limit = wal_name_holds_records(&file->name) ? (r->owner.segment_size ? r->owner.segment_size : GIB)
                                                       : HISTORY_FILE_LIMIT;
    envelope form = archive_form_in(from, codec_of_key(key));
    TRY(store_get(archive_store(from), key, 2 * envelope_bound(limit), packed));
    TRY(unwrap_cipher(form, packed));
    form.keys = &no_keys;
    TRY(unwrap_bytes(form, packed, collector_sink(&(collector){content, limit})));
    return check_content(r, file, content);
}

static err *find_key(const repair_source *from, const wal_file *file, char **key)
{
    wal_object found = {0};
    if (!from->key)
        TRY(wal_object_find(from->archive, file->text.text, &found));
    else if (!wal_object_parse(&(store_object){(char *)from->key}, &found) ||
             !text_equal(found.text.text, file->text.text))
        return err_new(ERR_NOT_FOUND, "%s is another file", from->key);
    *key = wal_object_key(file->text.text, found.codec);
    return NULL;
}

/* Bytes that this archive's own keys open stay as they are. */
static err *encrypt_for(archive *a, archive *from, const char *key, const buf *packed, buf *stored)
{
    AUTO_BUF buf opened = {0};
    envelope form = archive_form_in(a, codec_of_key(key));
    TRY(store_get(archive_store(from), key, envelope_bound(packed->length) + MIB, stored));
    buf_append(&opened, stored->data, stored->length);
    if (stored->length != packed->length && err_succeeded(unwrap_cipher(form, &opened)) &&
        opened.length == packed->length && memcmp(opened.data, packed->data, packed->length) == 0)
        return NULL;
    buf_truncate(stored, 0);
    return repair_own_failure(
        seal_bytes(archive_keys(a), key, &(struct iovec){packed->data, packed->length}, 1, stored));
}

static err *mend_file_from(repair *r, const repair_source *from, void *argument)
{
    const wal_file *file = argument;
    AUTO_FREE char *key = NULL;
    AUTO_BUF buf packed = {0}, content = {0}, stored = {0};
    TRY(find_key(from, file, &key));
    TRY(load_file(r, from->archive, key, file, &packed, &content));
    if (file->name.kind == WAL_SEGMENT) {
        TRY(check_neighbour(r, file, &content, false));
        TRY(check_neighbour(r, file, &content, true));
    }
    TRY(encrypt_for(r->archive, from->archive, key, &packed, &stored));
    TRY(repair_store(r, from, key, &stored));
    /* In another codec, the good copy has another key. */
    if (!file->damaged_key || text_equal(file->damaged_key, key))
        return NULL;
    return repair_own_failure(store_remove_one(archive_store(r->archive), file->damaged_key));
}

/* Sets `*is_whole` if the file is sound by itself, or has been mended. */
static err *mend_file(repair *r, label name, bool *is_whole)
{
    wal_file file = {name};
    wal_object own = {0};
    AUTO_BUF buf packed = {0}, content = {0};
    AUTO_FREE char *prefix = str_format(WAL_FOLDER "%s", name.text), *key = NULL;
    *is_whole = false;
    /* What a branch inherits is mended in its parent. */
    if (!wal_name_parse(name.text, &file.name) || archive_inherits(r->archive, file.name.timeline))
        return NULL;
    err *e = wal_object_find(r->archive, name.text, &own);
    if (!e) {
        file.damaged_key = key = wal_object_key(name.text, own.codec);
        e = load_file(r, r->archive, key, &file, &packed, &content);
    }
    *is_whole = !e;
    if (!repair_is_about_content(e))
        return e;
    err_free(e);
    return repair_try_sources(r, prefix, mend_file_from, &file, is_whole);
}

static err *mend_tail_from(repair *r, const repair_source *from, void *argument)
{
    const tail_object *tail = argument;
    AUTO_FREE char *key = tail_key(tail);
    AUTO_FREE void *wal = mem_alloc(tail->end - tail->begin);
    AUTO_BUF buf packed = {0};
    TRY(from->key ? tail_load(from->archive, tail, wal) : tail_load_equivalent(from->archive, tail, wal));
    TRY(repair_own_failure(tail_pack(r->archive, tail, wal, NULL, &packed)));
    return repair_store(r, from, key, &packed);
}

/* Another archive may have replaced its tails by the whole segment, and then this one does the same. */
static err *mend_tail(repair *r, const char *key, tail_object *tail)
{
    bool is_mended = false;
    TRY(repair_try_sources(r, key, mend_tail_from, tail, &is_mended));
    if (is_mended || !r->owner.segment_size)
        return NULL;
    TRY(mend_file(r, segment_name(tail->timeline, tail->begin, r->owner.segment_size), &is_mended));
    TRY(is_mended ? store_remove_one(archive_store(r->archive), key) : NULL);
    if (is_mended)
        VEC_PUSH(r->mended, (mended_object){str_copy(key), str_copy("the whole segment")});
    return NULL;
}

err *repair_wal(repair *r, const damage *found)
{
    tail_object tail;
    wal_object object;
    bool is_whole = false;
    uint32_t size = r->owner.segment_size;
    if (text_starts_with(found->object, TAIL_FOLDER))
        return tail_parse_name(found->object + strlen(TAIL_FOLDER), &tail)
                   ? mend_tail(r, found->object, &tail)
                   : NULL;
    for (lsn at = found->missing.begin; size && at < found->missing.end; at += size)
        TRY(mend_file(r, segment_name(found->missing.timeline, at, size), &is_whole));
    bool is_file = !found->missing.end && wal_object_parse(&(store_object){found->object}, &object);
    return is_file ? mend_file(r, object.text, &is_whole) : NULL;
}
