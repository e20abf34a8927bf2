/*
 * A backup's index: a root, and one object per tar part. The sentinel holds the root's hash and the root
 * those of the others, so nothing can be swapped or lost unnoticed. docs/archive-format.md has the bytes.
 */
#pragma once

#include "archive/archive.h"

#define INDEX_FORMAT 1
/* What one hash covers. A file's last one may cover less. */
#define HASHED_PAGE (8 * KIB)
#define MAX_FRAME_SIZE (2 * MIB)
#define LARGEST_FILE (1024 * GIB)
/* A part ends with the file that takes it past either limit. Together they bound its index. */
#define PART_BYTES GIB
#define PART_ENTRIES 20000

/* Identifies an index object by its content before compression. */
typedef struct {
    uint64_t size, hash;
} index_seal;

typedef struct {
    uint32_t stored_size, size;
    uint64_t stored_offset, offset; /* in the compressed stream and in the tar stream */
    uint64_t nonce;                 /* for decrypting from this frame on */
} index_frame;

/* The numbers are stored. */
typedef enum {
    ENTRY_DIRECTORY = 0,
    ENTRY_WHOLE = 1,
    ENTRY_INCREMENT = 2, /* some pages; the others are the parent's */
    ENTRY_UNCHANGED = 3, /* the parent's file; it has no tar entry */
} entry_kind;

typedef struct {
    char *path; /* relative to the data directory, which is "" */
    entry_kind kind;
    uint32_t mode;
    uint64_t size;     /* once restored */
    uint64_t offset;   /* of its stored pages in the tar stream; a frame may end only between them */
    size_t first_hash; /* each stored page has one */
    uint32_t *blocks;  /* of an increment, ascending */
    uint32_t block_count;
} index_entry;

static inline uint64_t index_entry_stored_bytes(const index_entry *entry)
{
    return entry->kind == ENTRY_WHOLE ? entry->size : (uint64_t)entry->block_count * HASHED_PAGE;
}

static inline size_t index_entry_pages(const index_entry *entry)
{
    return divide_up(index_entry_stored_bytes(entry), HASHED_PAGE);
}

/* Which page of the file the entry stores in this slot. */
static inline size_t index_entry_block(const index_entry *entry, size_t slot)
{
    return entry->kind == ENTRY_INCREMENT ? entry->blocks[slot] : slot;
}

typedef struct {
    VEC(index_frame) frames; /* none if the part can only be read from its start; offsets mean nothing then */
    bool is_encrypted;
    cipher_header cipher;
    VEC(index_entry) entries;
    VEC(uint64_t) hashes;
} part_index;

typedef struct {
    char *name; /* "part_001" */
    char *first_path;
    uint64_t stored_size;
    uint64_t file_bytes; /* once restored */
    index_seal seal;
} index_part;

typedef struct {
    uint32_t oid;
    char *text; /* a tablespace's location, or a database's name */
} index_item;
typedef VEC(index_item) index_items;

typedef struct {
    uint64_t seed;     /* the same throughout a chain */
    index_seal parent; /* of its root; zeros for a full backup */
    bool has_checksums;
    codec codec;             /* of the parts */
    uint64_t key_id;         /* that they are encrypted with; 0 if none */
    char *tablespace_folder; /* "PG_15_202209061" */
    index_items tablespaces, databases;
    strings replication_slots;
    VEC(index_part) parts; /* the numbered ones by path, then the label's and pg_control's */
} backup_index;

/* What one frame holds of one entry's stored pages. */
typedef struct {
    const index_entry *entry;
    size_t slot;
    size_t at, length; /* in the frame */
} index_extent;

/* Steps through a frame's extents. Start with `*extent` all zeros. */
bool index_next_extent(const part_index *index, size_t frame, index_extent *extent);
/* Whether it has frames, and they add up to an object of this size. */
bool part_index_has_size(const part_index *index, uint64_t stored_size);
/* The frame that holds this byte of the tar stream. */
size_t index_find_frame(const part_index *index, uint64_t offset);

void part_index_add_frame(part_index *index, size_t stored_size, size_t size);
void part_index_encode(const part_index *index, buf *out);
void backup_index_encode(const backup_index *index, buf *out);

/* These refuse whatever could send a reader or writer out of bounds. Free `out` after a failure too. */
MUST_USE err *part_index_decode(const buf *bytes, part_index *out);
MUST_USE err *backup_index_decode(const buf *bytes, backup_index *out);

/* Copies what describes the cluster, and the seed, into an empty index. */
void backup_index_copy_cluster(const backup_index *from, backup_index *to);

void part_index_free(part_index *index);
void backup_index_free(backup_index *index);
void index_items_free(index_items *items);

/* Appends an encoded index object to `stored`, in the form in which it is stored. */
MUST_USE err *index_object_pack(const archive *a, const char *key, const buf *bytes, index_seal *seal,
                                buf *stored);
/* Starts storing an encoded index object, as a task of `group`. */
MUST_USE err *index_object_put(archive *a, task_group *group, const char *key, const buf *bytes,
                               index_seal *seal);

MUST_USE err *backup_index_load(archive *a, const char *backup, index_seal seal, backup_index *out);
MUST_USE err *part_index_load(archive *a, const char *backup, const index_part *part, part_index *out);
/* Of an unfinished backup, which has no root. Takes the part's name, and sets its seal. */
MUST_USE err *part_index_load_unsealed(archive *a, const char *backup, index_part *part, part_index *out);
