/* The objects in the archive's WAL folder, by the names PostgreSQL gives their files. */
#pragma once

#include "postgres/history.h"
#include "postgres/segment.h"
#include "wal/archive.h"

typedef struct {
    wal_name name;
    label text;    /* the name, without the codec's extension */
    bool readable; /* false for the codecs of WAL-G other than zstd */
    uint64_t size;
    instant modified;
} wal_object;

typedef VEC(wal_object) wal_objects;
void wal_objects_free(wal_objects *objects);
#define AUTO_WAL_OBJECTS __attribute__((cleanup(wal_objects_free)))

/*
 * Appends, in name order, at most `limit` objects (0: all) from the first whose name is at least `from`.
 * A branch lists only its own timelines.
 */
MUST_USE err *wal_objects_list(archive *a, const char *from, size_t limit, wal_objects *out);

/* The caller frees it. */
char *wal_object_key(const char *name);

/*
 * Streams a file's content, which is verified only once this has succeeded. A segment must also have the
 * header and size that go with its name. ERR_NOT_FOUND comes only before the first byte.
 * A branch reads what it inherits from its parent, with zeros in place of what follows the fork.
 */
MUST_USE err *wal_object_read(archive *a, const char *name, sink out);
/* Reads only as much as the header takes. */
MUST_USE err *wal_object_header(archive *a, const char *name, segment_header *out);
MUST_USE err *wal_object_history(archive *a, timeline_id timeline, history *out);
/* Stores a timeline's history file from memory. ERR_CONFLICT if the archive holds another under its name. */
MUST_USE err *wal_object_store_history(archive *a, timeline_id timeline, const buf *text);
