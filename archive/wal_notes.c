#include "archive/wal_notes.h"

#include <string.h>

#include "archive/record.h"
#include "archive/wal_objects.h"
#include "storage/download.h"

#define SUMMARY_FOLDER OWN_FOLDER "histories/"
#define SUMMARY_MEMBER "history"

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

/* A history file for the timeline of span `own`. The reasons are left out, since they name restore points. */
static void summarise(const history *h, size_t own, buf *out)
{
    buf_puts(out, "# Without the reasons.\n");
    for (size_t i = 0; i < own; i++)
        buf_printf(out, "%u\t%s\t-\n", h->items[i].timeline, format_lsn(h->items[i].end).text);
}

err *wal_note_set_history(wrapper *w, timeline_id timeline, const buf *text)
{
    cipher_note *note = encryptor_note(wrapper_encryptor(w));
    AUTO_HISTORY history h = {0};
    if (!note)
        return NULL;
    TRY(history_parse(timeline, text, &h));
    note->content = wal_note_digest(buf_text(text), text->length);
    summarise(&h, h.count - 1, &note->text);
    return NULL;
}

err *wal_note_wrap_history(envelope form, timeline_id timeline, const buf *text, buf *out)
{
    collector into = {out, SIZE_MAX};
    wrapper *w = wrapper_new(form, text->length, collector_sink(&into));
    err *e = wal_note_set_history(w, timeline, text);
    if (!e)
        e = sink_write(wrapper_sink(w), buf_text(text), text->length);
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

static label summary_key(timeline_id timeline)
{
    return label_of(SUMMARY_FOLDER "%08X.json", timeline);
}

/* Leaves `text` empty if there is none. */
static err *get_summary(archive *a, timeline_id timeline, buf *text)
{
    AUTO_JSON json_t *record = NULL;
    while (archive_inherits(a, timeline))
        a = archive_parent(a);
    TRY(err_ignore(ERR_NOT_FOUND, record_get(archive_store(a), summary_key(timeline).text, MIB, &record)));
    if (json_member_text(record, SUMMARY_MEMBER))
        buf_puts(text, json_member_text(record, SUMMARY_MEMBER));
    return NULL;
}

static err *put_summary(archive *a, const history *h, size_t own)
{
    AUTO_BUF buf text = {0}, stored = {0};
    timeline_id timeline = h->items[own].timeline;
    TRY(get_summary(a, timeline, &stored));
    if (stored.length > 0 || archive_inherits(a, timeline))
        return NULL;
    summarise(h, own, &text);
    AUTO_JSON json_t *record = json_pack("{ss}", SUMMARY_MEMBER, text.data);
    return err_ignore(ERR_CONFLICT,
                      record_create(archive_store(a), summary_key(timeline).text, record, RECORD_COMPACT));
}

err *wal_note_read_history(archive *a, timeline_id timeline, err *refusal, history *out)
{
    AUTO_NOTE cipher_note note = {0};
    if (!key_failure_is_for_public_key(refusal))
        return refusal;
    AUTO_FREE char *problem = str_copy(err_message(refusal));
    TRY(err_ignore(ERR_KEY, read_for_file(a, history_name(timeline).text, refusal, &note)));
    TRY(note.text.length == 0 ? get_summary(a, timeline, &note.text) : NULL);
    if (note.text.length > 0)
        return history_parse(timeline, &note.text, out);
    return key_failure_as_for_public_key(err_hint(
        err_new(ERR_KEY, "%s", problem),
        "run `wal-c check --store-only` once on a host with the secret key; it stores what the others "
        "need to know of the history files that WAL-G wrote"));
}

err *wal_note_compare_history(archive *a, timeline_id timeline, const buf *text, err *refusal, bool *is_equal)
{
    AUTO_NOTE cipher_note note = {0};
    AUTO_HISTORY history h = {0};
    AUTO_BUF buf ours = {0}, stored = {0};
    if (!refusal)
        return NULL;
    err *e = read_for_file(a, history_name(timeline).text, refusal, &note);
    *is_equal = digest_equal(note.content, wal_note_digest(buf_text(text), text->length));
    if (!key_failure_is_for_public_key(e))
        return e;
    err_free(e);
    TRY(history_parse(timeline, text, &h));
    TRY(get_summary(a, timeline, &stored));
    summarise(&h, h.count - 1, &ours);
    *is_equal = stored.length == 0 || strcmp(stored.data, ours.data) == 0;
    for (size_t own = 1; own < h.count && stored.length == 0; own++)
        TRY(put_summary(a, &h, own));
    return NULL;
}

err *wal_note_summarise_history(archive *a, const history *h)
{
    return put_summary(a, h, h->count - 1);
}
