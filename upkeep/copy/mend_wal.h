/* Decides what to do about WAL objects that both archives have, where there is reason to doubt the copy's. */
#pragma once

#include "upkeep/copy/objects.h"

typedef struct {
    const store_object *original, *copy;
    bool is_known_damaged; /* by the copy's findings */
    bool must_be_replaced; /* the outcome */
} doubted_object;
typedef VEC(doubted_object) doubted_objects;

/*
 * Adds the objects that must be replaced to `items`, and notes as problems those that cannot be. ERR_INVALID
 * if one is sound and differs, since newer WAL would then splice two histories.
 */
MUST_USE err *mend_wal_choose(const copy_pair *pair, const content_rules *rules, doubted_objects *doubted,
                              copy_items *items);
