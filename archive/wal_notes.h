/*
 * What a host with only the public OpenPGP key knows of the archive's WAL.
 *
 * Such a host must still tell a repeated push from other content, judge holes, and know the timelines. So the
 * note of each WAL object (storage/crypto/note.h) holds a digest of its content. Its text is the object's
 * trailer, with the stamp, or a history file itself.
 *
 * A function here that takes a `refusal` follows a read that failed with it. It takes the error over, and
 * returns it unless the cause is the missing secret key and the note can stand in. NULL passes through.
 */
#pragma once

#include "archive/archive.h"
#include "postgres/lsn.h"
#include "storage/crypto/key_ids.h"
#include "storage/crypto/note.h"

/* Of a whole segment, this is the one of postgres/wal_digest.h instead. */
digest wal_note_digest(const void *content, size_t length);
/* These do nothing unless the wrapper writes a note. */
void wal_note_set_content(wrapper *w, digest content);
void wal_note_set_bytes(wrapper *w, const void *content, size_t length);
void wal_note_set_history(wrapper *w, const buf *text);
/* Like `wrap_bytes`, with that note. */
MUST_USE err *wal_note_wrap_history(envelope form, const buf *text, buf *out);

/* Fills the empty `out`, and checks the object's stored bytes. */
MUST_USE err *wal_note_read(archive *a, const char *key, err *refusal, cipher_note *out);
/* Appends the object's trailer. */
MUST_USE err *wal_note_read_trailer(archive *a, const char *key, err *refusal, buf *out);
/* Of a WAL file, by its name. Leaves `out` alone if there was no refusal. */
MUST_USE err *wal_note_read_digest(archive *a, const char *name, err *refusal, digest *out);
/* Streams a history file from its note, or from its copy. */
MUST_USE err *wal_note_read_history(archive *a, const char *key, timeline_id timeline, err *refusal,
                                    sink out);

/* WAL-G's history files have no note, so a plain copy stands in. This stores one, unless there is one. */
MUST_USE err *wal_note_copy_history(archive *a, timeline_id timeline, const buf *text);
