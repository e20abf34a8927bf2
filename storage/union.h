/*
 * Several stores that are read as one. This file only joins their answers. Its owner says which keys are
 * joined, and what it means that a member fails.
 */
#pragma once

#include "storage/store.h"

typedef enum {
    KEY_OF_FIRST, /* read from the first member that answers, even if that says "absent" */
    KEY_IN_ANY,   /* read from the first member that has it, and listed in all */
    KEY_SPREAD,   /* the same, and removed from all */
    KEY_IN_ALL,   /* read like the first kind, but written to and removed from all that answer */
} key_rule;

typedef err *(*store_call)(store *member, void *argument);

typedef struct {
    void *context;
    size_t count;
    /* `key` may be the prefix of a listing. */
    key_rule (*rule)(void *context, const char *key);
    /*
     * Makes the call on a member, perhaps more than once. If the member is passed over, it succeeds and
     * leaves
     * `*answered` false. `key` is NULL for a call that concerns every member, whatever it holds.
     */
    err *(*ask)(void *context, size_t member, const char *key, store_call call, void *argument,
                bool *answered);
    /* The store that takes a write of this key. */
    err *(*writer)(void *context, const char *key, store **out);
    void (*close)(void *context);
} union_members;

/* It has the location, identity and abilities of `first`. */
store *store_open_union(store *first, union_members members);
/* NULL if the store is no union. */
void *store_union_context(const store *s);
