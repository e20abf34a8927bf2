#include "archive/wal_notes.h"

#include "archive/wal_objects.h"
#include "storage/download.h"

#define COPIES_FOLDER OWN_FOLDER "histories/"

digest wal_note_digest(const void *content, size_t length)
{
    hasher *h = hasher_new();
    hasher_add(h, content, length);
    return hasher_finish(h);
}

void wal_note_set_content(wrapper *w, digest content)
{
    cipher_note *note = encryptor_note(wrapper_encryptor(w));
    if (note)
        note->content = content;
}

void wal_note_set_bytes(wrapper *w, const void *content, size_t length)
{
    if (encryptor_note(wrapper_encryptor(w)))
        wal_note_set_content(w, wal_note_digest(content, length));
}

void wal_note_set_history(wrapper *w, const buf *text)
{
    cipher_note *note = encryptor_note(wrapper_encryptor(w));
    if (note)
        buf_append(&note->text, buf_text(text), text->length);
}

err *wal_note_wrap_history(envelope form, const buf *text, buf *out)
{
    collector into = {out, SIZE_MAX};
    wrapper *w = wrapper_new(form, text->length, collector_sink(&into));
    wal_note_set_history(w, text);
    err *e = sink_write(wrapper_sink(w), buf_text(text), text->length);
    if (!e)
        e = wrapper_finish(w, NULL);
    wrapper_free(w);
    return e;
}

static err *read_note(archive *a, const char *key, cipher_note *out, bool *found)
{
    note_reader *r = note_reader_new(archive_keys(a));
    err *e = download_object(archive_engine(a), archive_store(a), key, note_reader_sink(r));
    if (!e)
        e = store_name_object(archive_store(a), key, note_reader_finish(r, out, found));
    note_reader_free(r);
    return err_about(e, key);
}

err *wal_note_read(archive *a, const char *key, err *refusal, cipher_note *out)
{
    bool found = false;
    if (!key_failure_is_for_public_key(refusal))
        return refusal;
    err *e = read_note(a, key, out, &found);
    return err_first(e, err_ignore_if(found, refusal));
}

err *wal_note_read_trailer(archive *a, const char *key, err *refusal, buf *out)
{
    AUTO_NOTE cipher_note note = {0};
    TRY(wal_note_read(a, key, refusal, &note));
    buf_append(out, buf_text(&note.text), note.text.length);
    return NULL;
}

static err *read_for_file(archive *a, const char *name, err *refusal, cipher_note *out)
{
    wal_object found = {0};
    archive *holder = a;
    if (!key_failure_is_for_public_key(refusal))
        return refusal;
    err *e = wal_object_locate(a, name, &found, &holder);
    AUTO_FREE char *key = wal_object_key(name, found.codec);
    if (e)
        return err_first(e, refusal);
    bool has_note = false;
    e = read_note(holder, key, out, &has_note);
    return err_first(e, err_ignore_if(has_note && !digest_equal(out->content, (digest){0}), refusal));
}

err *wal_note_read_digest(archive *a, const char *name, err *refusal, digest *out)
{
    AUTO_NOTE cipher_note note = {0};
    if (!refusal)
        return NULL;
    TRY(read_for_file(a, name, refusal, &note));
    *out = note.content;
    return NULL;
}

static label copy_key(timeline_id timeline)
{
    return label_of(COPIES_FOLDER "%s", history_name(timeline).text);
}

err *wal_note_read_history(archive *a, const char *key, timeline_id timeline, err *refusal, sink out)
{
    AUTO_NOTE cipher_note note = {0};
    if (!key_failure_is_for_public_key(refusal))
        return refusal;
    err_free(refusal);
    TRY(read_note(a, key, &note, &(bool){false}));
    if (note.text.length == 0)
        TRY(err_ignore(ERR_NOT_FOUND,
                       store_get(archive_store(a), copy_key(timeline).text, HISTORY_FILE_LIMIT, &note.text)));
    if (note.text.length > 0)
        return sink_write(out, note.text.data, note.text.length);
    err *e = err_new(ERR_KEY, "%s/%s was stored by another program, and this host has only the public key",
                     archive_location(a), key);
    return key_failure_as_for_public_key(
        err_about(err_hint(e, "run `wal-c check --store-only` once on a host with the secret key"), key));
}

err *wal_note_copy_history(archive *a, timeline_id timeline, const buf *text)
{
    bool exists = false;
    TRY(store_exists(archive_store(a), copy_key(timeline).text, &exists));
    return exists ? NULL
                  : err_ignore(ERR_CONFLICT, store_create_bytes(archive_store(a), copy_key(timeline).text,
                                                                text->data, text->length));
}
