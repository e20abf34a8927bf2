/*
 * A backup's start-up pack: a second copy of the small files that a server reads first. In the parts they lie
 * scattered over a hundred frames, and each would cost the starting server a round trip.
 *
 * A pack names all its files, with a hash of each. An incremental's pack may leave out the pages that equal
 * those in its *base*, which is the nearest pack in the chain that leaves out none. So two objects are always
 * enough, and the sentinel says which they are.
 */
#pragma once

#include "backup/format/sentinel.h"

#define PACK_MOST_BYTES (16 * MIB)
#define PACK_MOST_FILES 8192
#define PACK_LARGEST_FILE (4 * MIB)

typedef struct {
    char *path;
    uint64_t size, hash;
    const uint8_t *is_stored; /* a byte for each page */
    const uint8_t *pages;     /* the stored ones, one after another */
} packed_file;

typedef struct {
    buf bytes;
    VEC(packed_file) files; /* sorted by path; they point into `bytes` */
    uint64_t stored_size;   /* of its object, if it was loaded */
} startup_pack;

/* A backup's own pack and its base. Either is empty if there is none. */
typedef struct {
    startup_pack own, base;
} startup_packs;

/* A pack is its opening, followed by its files in the order of their paths. */
void startup_pack_begin(index_seal root, buf *out);
/* `base` may be NULL. */
void startup_pack_add(const char *path, const uint8_t *content, size_t size, const startup_pack *base,
                      buf *out);
/* How much of the content `startup_pack_add` would store. */
size_t startup_pack_cost(const char *path, const uint8_t *content, size_t size, const startup_pack *base);

/* Fills in `pack->files` from `pack->bytes`. */
MUST_USE err *startup_pack_decode(index_seal root, startup_pack *pack);
/*
 * Fetches both side by side. `base` is the ancestor that `backup->outline.pack_base` names, or NULL if it
 * names none. Free `out` after a failure too.
 */
MUST_USE err *startup_packs_load(const backup_info *backup, const backup_info *base, startup_packs *out);
/* NULL if the pack does not have it. */
const packed_file *startup_pack_find(const startup_pack *pack, const char *path);
/* Writes all of one of `packs->own`'s files to `into`, and checks it. */
MUST_USE err *startup_packs_read(const startup_packs *packs, const packed_file *file, uint8_t *into);
void startup_packs_free(startup_packs *packs);
#define AUTO_STARTUP_PACKS __attribute__((cleanup(startup_packs_free)))
