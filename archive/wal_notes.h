/*
 * What a host with only the public OpenPGP key knows of the archive's WAL.
 *
 * Such a host must still tell a repeated push from other content, judge holes, and know the timelines. So the
 * note of each WAL object (storage/crypto/note.h) holds a digest of its content. Its text is the object's
 * trailer, with the stamp, or for a history file its timelines and positions without the reasons.
 *
 * A function here that takes a `refusal` follows a read that failed with it. It takes the error over, and
 * returns it unless the cause is the missing secret key and the note can stand in. NULL passes through.
 */
#pragma once

#include "archive/archive.h"
#include "postgres/history.h"
#include "storage/crypto/key_ids.h"
#include "storage/crypto/note.h"

/* Of a whole segment, this is the one of postgres/wal_digest.h instead. */
digest wal_note_digest(const void *content, size_t length);
/* These do nothing unless the wrapper writes a note. */
void wal_note_set_content(wrapper *w, digest content);
void wal_note_set_bytes(wrapper *w, const void *content, size_t length);
MUST_USE err *wal_note_set_history(wrapper *w, timeline_id timeline, const buf *text);
/* Like `wrap_bytes`, with that note. */
MUST_USE err *wal_note_wrap_history(envelope form, timeline_id timeline, const buf *text, buf *out);

/* Fills the empty `out`, and checks the object's stored bytes. */
MUST_USE err *wal_note_read(archive *a, const char *key, err *refusal, cipher_note *out);
/* Appends the object's trailer. */
MUST_USE err *wal_note_read_trailer(archive *a, const char *key, err *refusal, buf *out);
/* Of a WAL file, by its name. Leaves `out` alone if there was no refusal. */
MUST_USE err *wal_note_read_digest(archive *a, const char *name, err *refusal, digest *out);
MUST_USE err *wal_note_read_history(archive *a, timeline_id timeline, err *refusal, history *out);

/* Whether the archived history file has this text. One without a note is taken to, and is summarised. Leaves
 * `is_equal` alone if there was no refusal. */
MUST_USE err *wal_note_compare_history(archive *a, timeline_id timeline, const buf *text, err *refusal,
                                       bool *is_equal);
/* WAL-G's history files have no note, so a plain record stands in. This stores it, unless it is there. */
MUST_USE err *wal_note_summarise_history(archive *a, const history *h);
