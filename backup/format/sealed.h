/* What the objects under a backup's "index/" have in common: their opening, and being read by their seals. */
#pragma once

#include "backup/format/index.h"
#include "base/wire.h"

void index_put_opening(buf *out, const char *magic);
/* Leaves `in` after the opening. */
MUST_USE err *index_open_wire(const buf *bytes, const char *magic, wire *in);
/* ERR_CORRUPT if a read has failed, or bytes are left. */
MUST_USE err *index_close_wire(const wire *in);

/* Whether a restore may make a file or directory of this path and size. */
bool index_allows_entry(const char *path, bool is_directory, uint64_t size);

index_seal index_seal_of(const buf *bytes);
/* Fetches an object into the empty `bytes`, and checks it against its seal. `limit` bounds the seal's size.
 */
MUST_USE err *index_object_get(archive *a, const char *key, index_seal seal, uint64_t limit, buf *bytes);
MUST_USE err *index_object_get_counting(archive *a, const char *key, index_seal seal, uint64_t limit,
                                        buf *bytes, uint64_t *stored_size);

/* The objects of the outline name the root that they were made for, so they cannot outlive a change of it. */
static inline void outline_put_opening(buf *out, const char *magic, index_seal root)
{
    index_put_opening(out, magic);
    wire_put(out, root.hash, 8);
}

static inline MUST_USE err *outline_open_wire(const buf *bytes, const char *magic, index_seal root, wire *in)
{
    TRY(index_open_wire(bytes, magic, in));
    return wire_get(in, 8) == root.hash ? NULL : err_new(ERR_CORRUPT, "it belongs to another index");
}
