/*
 * A backup's index: a root, and one object per tar part. The sentinel holds the root's hash and the root
 * those of the others, so nothing can be swapped or lost unnoticed. docs/archive-format.md has the bytes.
 */
#pragma once

#include "wal/archive.h"

#define INDEX_FORMAT 1
/* What one hash covers. A file's last one may cover less. */
#define HASHED_PAGE (8 * KIB)
#define MAX_FRAME_SIZE (2 * MIB)

/* Identifies an index object by its content before compression. */
typedef struct {
    uint64_t size, hash;
} index_seal;

typedef struct {
    uint32_t stored_size, size;
    uint64_t stored_offset, offset; /* in the object and in the tar stream */
} index_frame;

typedef struct {
    char *path; /* relative to the data directory, which is "" */
    bool is_directory;
    uint32_t mode;
    uint64_t size;
    uint64_t offset; /* of its bytes in the tar stream; a frame may end only between their pages */
    size_t first_hash;
} index_entry;

typedef struct {
    VEC(index_frame) frames;
    VEC(index_entry) entries;
    VEC(uint64_t) hashes;
} part_index;

typedef struct {
    char *name; /* "part_001" */
    char *first_path;
    uint64_t stored_size;
    uint64_t file_bytes;
    index_seal seal;
} index_part;

typedef struct {
    uint32_t oid;
    char *text; /* a tablespace's location, or a database's name */
} index_item;
typedef VEC(index_item) index_items;

typedef struct {
    uint64_t seed;
    char *tablespace_folder; /* "PG_15_202209061" */
    index_items tablespaces, databases;
    strings replication_slots;
    VEC(index_part) parts; /* the numbered ones by path, then the label's and pg_control's */
} backup_index;

void part_index_add_frame(part_index *index, size_t stored_size, size_t size);
void part_index_encode(const part_index *index, buf *out);
void backup_index_encode(const backup_index *index, buf *out);

/* These refuse whatever could send a reader or writer out of bounds. Free `out` after a failure too. */
MUST_USE err *part_index_decode(const buf *bytes, part_index *out);
MUST_USE err *backup_index_decode(const buf *bytes, backup_index *out);

void part_index_free(part_index *index);
void backup_index_free(backup_index *index);
void index_items_free(index_items *items);

/* Starts storing an encoded index object, as a task of `group`. */
MUST_USE err *index_object_put(archive *a, task_group *group, const char *key, const buf *bytes,
                               index_seal *seal);
MUST_USE err *index_object_get(archive *a, const char *key, index_seal seal, buf *bytes);

MUST_USE err *backup_index_load(archive *a, const char *backup, index_seal seal, backup_index *out);
MUST_USE err *part_index_load(archive *a, const char *backup, const index_part *part, part_index *out);
