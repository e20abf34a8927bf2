/* Copying stored objects between two archives, byte for byte, and only if they are of use. */
#pragma once

#include "base/progress.h"
#include "upkeep/copy/check.h"

/* Any thread may add to it. */
typedef struct {
    _Atomic uint64_t objects, bytes;
    _Atomic uint64_t wal_files, backups;
    _Atomic uint64_t mended;    /* objects of the copy that were damaged, and have been replaced */
    _Atomic uint64_t unchecked; /* objects that were copied without their key */

    pthread_mutex_t lock; /* guards the rest */
    strings problems;     /* the ways in which the copy is not whole */
    strings settled;      /* see `copy_is_settled` */
} copy_totals;
#define COPY_TOTALS_NONE ((copy_totals){.lock = PTHREAD_MUTEX_INITIALIZER})
void copy_totals_free(copy_totals *totals);

/*
 * Each archive needs its own engine. With one memory budget, downloads that read ahead could hold all of it
 * while they wait for uploads, which wait for memory.
 */
typedef struct {
    archive *from, *to;
    copy_totals *totals;
    bool has_live_writer; /* a server stores the same WAL in `to`, in other bytes, and may be first */
} copy_pair;

/* Takes over the text, and logs it unless it has been noted before. */
void copy_note_problem(const copy_pair *pair, char *problem);
/*
 * --follow must not read the same bad object on every pass, so it remembers an object as settled. `state` is
 * any number that changes when there is reason to look again, such as the time of the object's last write.
 */
bool copy_is_settled(const copy_pair *pair, const char *key, instant state);
void copy_settle(const copy_pair *pair, const char *key, instant state);

/* Like `store_list`, but keeps only the keys that are wanted. */
MUST_USE err *copy_list(archive *a, const store_query *query, bool (*is_wanted)(const char *key),
                        store_listing *out);

typedef struct {
    const store_object *object;
    bool replaces; /* the copy's, which is damaged; that happens only if the source's is not */
    bool vanished; /* from the source, since it was listed */
    bool stored;
    content_verdict verdict; /* on the source's */
} copy_item;
typedef VEC(copy_item) copy_items;
void copy_items_free(copy_items *items);
#define AUTO_COPY_ITEMS __attribute__((cleanup(copy_items_free)))

/* ERR_INVALID, for an object that both have with different, sound content. */
MUST_USE err *copy_differs(const copy_pair *pair, const char *key);

typedef enum { STORED_EQUAL, STORED_CUT_SHORT, STORED_DIFFERENT } stored_relation;
/* How the copy's bytes stand to the source's. An object that has vanished from either counts as equal. */
MUST_USE err *copy_compare(const copy_pair *pair, const char *key, stored_relation *out);

/*
 * Copies up to `window` at once, counted from the first that is not stored yet, so an interruption leaves
 * holes only that close to the end. A damaged object is left out, which is no error. `activity` names a
 * progress bar, or is NULL.
 */
MUST_USE err *copy_objects(const copy_pair *pair, const content_rules *rules, copy_items *items,
                           unsigned window, const char *activity);
