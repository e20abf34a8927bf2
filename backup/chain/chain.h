/*
 * A chain: a backup together with the backups that it builds on. These are its members.
 *
 * Opening a chain loads the root of each member's index. The index of a part is large, so it is loaded when
 * needed and shared by reference count. A part is a tar object, normally compressed as independent frames, so
 * that any frame can be downloaded, decrypted and checked by itself.
 */
#pragma once

#include "backup/catalog/catalog.h"

typedef struct {
    const backup_info *backup;
    backup_index index; /* zeros if it has none */
} chain_member;

/* Whether reading can start at any frame of its parts. Otherwise backup/tar_stream/ reads them whole. */
static inline bool chain_member_has_frames(const chain_member *member)
{
    return member->backup->has_index && !member->backup->is_foreign && codec_has_frames(member->index.codec);
}

/* The newest member comes first, and the full backup last. */
typedef VEC(chain_member) chain;

/* Borrows from the catalog. ERR_CORRUPT if a member is missing. Free `out` after a failure too. */
MUST_USE err *chain_open(const catalog *backups, const backup_info *newest, chain *out);
void chain_free(chain *members);

/* The ERR_CORRUPT which says that this object of the member is missing. */
MUST_USE err *chain_member_lacks(const chain_member *member, const char *key);
/* ERR_CORRUPT unless the member's parts and their indexes are all stored, the parts with their sizes. */
MUST_USE err *chain_member_check_objects(const chain_member *member);
MUST_USE err *chain_check_objects(const chain *members);
/* ERR_CONFLICT if a member has been deleted since the chain was opened. */
MUST_USE err *chain_check_sentinels(const chain *members);

/* One part's index, shared by all who hold it. */
typedef struct {
    const chain_member *member;
    const index_part *summary;
    char *key; /* of the part itself */
    part_index index;
    bool changes_only; /* the index lacks the entries of unchanged files */
    void *attachment;  /* for whoever walks the chain */

    atomic_size_t holders;
    latch loaded;
    err *failure;
} chain_part;

/* Starts loading the index on `loaders`, as a task of `group` that never fails. */
chain_part *chain_part_open(const chain_member *member, size_t number, bool changes_only, pool *loaders,
                            task_group *group);
/* Loads it on this thread, without the unchanged files. Release `*out` after a failure too. */
MUST_USE err *chain_part_load(const chain_member *member, size_t number, chain_part **out);
/* Waits for the index that `chain_part_open` is loading. Call it once. */
MUST_USE err *chain_part_wait(chain_part *part);
chain_part *chain_part_hold(chain_part *part);
void chain_part_release(chain_part *part);

/* Fetches and decrypts the frames from `first` up to `end`. Free `*packed` after a failure too. */
MUST_USE err *chain_part_download(const chain_part *part, size_t first, size_t end, uint8_t **packed);
/* What a download of so many bytes allocates. */
size_t chain_download_memory(size_t length);
MUST_USE err *chain_part_unpack(const chain_part *part, size_t frame, const uint8_t *packed, uint8_t *into);
/* ERR_CORRUPT unless `bytes` are the entry's stored pages from `slot` on. */
MUST_USE err *chain_part_check(const chain_part *part, const index_entry *entry, size_t slot,
                               const uint8_t *bytes, size_t length);
/* Names the part and frame in an error that says they are damaged. */
MUST_USE err *chain_part_blame(const chain_part *part, size_t frame, err *e);
