/* Copying stored objects between two archives, byte for byte. */
#pragma once

#include "base/progress.h"
#include "wal/archive.h"

/* Any thread may add to them. */
typedef struct {
    _Atomic uint64_t objects, bytes;
    _Atomic uint64_t wal_files, backups;
} copy_totals;

/* Each archive needs its own engine, so that reading ahead cannot take the memory that writing waits for. */
typedef struct {
    archive *from, *to;
    copy_totals *totals;
} copy_pair;

typedef struct {
    const store_object *object;
    bool vanished; /* from the source, since it was listed */
} copy_item;
typedef VEC(copy_item) copy_items;

/* ERR_INVALID, for an object that both have with different content. */
MUST_USE err *copy_differs(const copy_pair *pair, const char *key);
/* Fails likewise unless a small object that both have is equal. One that has vanished counts as equal. */
MUST_USE err *copy_compare(const copy_pair *pair, const char *key);
/* Adds the object unless `present` has it. Another size there is `copy_differs`. */
MUST_USE err *copy_want(const copy_pair *pair, const store_object *object, const store_listing *present,
                        copy_items *items);
/*
 * Copies up to `window` at once, counted from the first that is not stored yet, so an interruption leaves
 * holes only that close to the end. `activity` names a progress bar, or is NULL.
 */
MUST_USE err *copy_objects(const copy_pair *pair, copy_items *items, unsigned window, const char *activity);
