/* The objects in the archive's WAL folder, by the names PostgreSQL gives their files. */
#pragma once

#include "archive/wal_marks.h"
#include "postgres/history.h"
#include "postgres/segment.h"

typedef struct {
    wal_name name;
    label text; /* the name, without the codec's extension */
    codec codec;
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
/* The same, and from the same listing the marks among them. */
MUST_USE err *wal_objects_list_with_marks(archive *a, const char *from, size_t limit, wal_objects *out,
                                          wal_marks *marks);
/* False unless the key, which lies in the WAL folder, is that of a file of PostgreSQL's. */
bool wal_object_parse(const store_object *listed, wal_object *out);

/* By one listing, in any codec, among the archive's own objects. ERR_NOT_FOUND if there is none. */
MUST_USE err *wal_object_find(archive *a, const char *name, wal_object *out);
/* The same, but what a branch inherits is looked for in the ancestor that holds it. `holder` may be NULL. */
MUST_USE err *wal_object_locate(archive *a, const char *name, wal_object *out, archive **holder);
MUST_USE err *wal_object_exists(archive *a, const char *name, bool *exists);
/*
 * ERR_CONFLICT if the file is stored in another codec than `c`. Its key then differs, so creating would not
 * notice. Two writers collide as soon as the second one starts, so once a name was free, the check is skipped
 * for OWNER_FRESH_SECONDS.
 */
MUST_USE err *wal_object_check_other_codecs(archive *a, const char *name, codec c);

/* Whether a history file begins as readers demand. That tells it from ciphertext in a codec with no magic. */
bool wal_text_opens_well(const void *text, size_t length);

/* The caller frees it. */
char *wal_object_key(const char *name, codec c);

/*
 * Streams a file's content, which is verified only once this has succeeded. A segment must also have the
 * header and size that go with its name. ERR_NOT_FOUND comes only before the first byte.
 * A branch reads what it inherits from its parent, with zeros in place of what follows the fork.
 */
MUST_USE err *wal_object_read(archive *a, const char *name, sink out);
/* The same in one codec only, which spares the listing that proves absence. */
MUST_USE err *wal_object_read_in(archive *a, const char *name, codec c, sink out);
/*
 * Downloads a file into the empty `fd`, from which `wal_object_read` serves it until `wal_object_forget`. No
 * other thread may be using the archive during either call.
 */
MUST_USE err *wal_object_keep(archive *a, const char *name, int fd);
void wal_object_forget(archive *a);
/* Of one of the archive's own segments. Stops reading once it has the header. */
MUST_USE err *wal_object_header(archive *a, const wal_object *object, segment_header *out);
MUST_USE err *wal_object_history(archive *a, timeline_id timeline, history *out);
/* Stores a timeline's history file from memory. ERR_CONFLICT if the archive holds another under its name. */
MUST_USE err *wal_object_store_history(archive *a, timeline_id timeline, const buf *text);
