/*
 * A tail is a stretch of a segment that the server has not finished, which `wal-receive` stores so that
 * recent commits are safe before the segment is full. Each upload has a key of its own, so tails may overlap
 * in any way and two writers never conflict.
 */
#pragma once

#include "archive/archive.h"

/* Of the WAL in one tail. Readers rely on it. */
#define TAIL_MAX_LENGTH (16 * MIB)
/* What a tail ends with. */
#define TAIL_LABEL_SIZE 36

/* It is never empty, and never crosses the end of a segment. */
typedef struct {
    timeline_id timeline;
    lsn begin, end;
    uint32_t nonce; /* random; tells tails of the same WAL apart */
    uint64_t size;  /* this and the next come from a listing */
    instant modified;
} tail_object;

/* By timeline, then by `begin`. */
typedef VEC(tail_object) tail_list;
void tail_list_free(tail_list *tails);
#define AUTO_TAILS __attribute__((cleanup(tail_list_free)))

/* The caller frees it. */
char *tail_key(const tail_object *tail);
/* `name` is what follows TAIL_FOLDER in a key. False unless it is a tail's. */
bool tail_parse_name(const char *name, tail_object *out);

/*
 * Compresses and encrypts the tail's WAL into the empty `packed`. `stamp` is from wal/objects/stamp.h, or
 * NULL.
 */
MUST_USE err *tail_pack(const archive *a, const tail_object *tail, const void *wal, const buf *stamp,
                        buf *packed);
/* Appends the TAIL_LABEL_SIZE bytes with which its packed form ends. */
void tail_append_label(const tail_object *tail, buf *out);
/* Stores it in one request, under a new nonce each time. */
MUST_USE err *tail_store(archive *a, const tail_object *tail, const buf *packed);
/* Fills `wal` with the verified bytes. */
MUST_USE err *tail_load(archive *a, const tail_object *tail, void *wal);
/* The same for a tail of another archive's, from whichever of its own tails hold that WAL. */
MUST_USE err *tail_load_equivalent(archive *a, const tail_object *tail, void *wal);

/* These fill the empty `out`. A branch has only the tails of its own timelines. */
MUST_USE err *tails_list_all(archive *a, tail_list *out);
/* Those of a timeline that end after `position`. */
MUST_USE err *tails_list_after(archive *a, timeline_id timeline, lsn position, tail_list *out);

/* Removes those of the list that hold WAL of this segment. */
MUST_USE err *tails_remove(archive *a, const tail_list *tails, timeline_id timeline, lsn start,
                           uint32_t segment_size);
