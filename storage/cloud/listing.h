/* Listings, page by page. Expiry deletes by what they show, so any doubt about completeness is an error. */
#pragma once

#include "storage/cloud/cloud_store.h"

/* How far a listing has got. */
typedef struct {
    char *token;          /* where the next page starts; NULL for the first */
    unsigned empty_pages; /* in a row */
} page_cursor;

/* ERR_SYSTEM unless `token`, which may be NULL, leads to another page. The caller frees the cursor's token.
 */
MUST_USE err *page_cursor_advance(page_cursor *cursor, const char *token, bool page_was_empty);
MUST_USE err *listing_incomplete(const char *reason);
/* Points `*key` past the store's prefix. ERR_SYSTEM if `whole_key` is NULL, or is not under the query's. */
MUST_USE err *listing_key_of(const cloud_store *cloud, const store_query *query, const char *whole_key,
                             const char **key);
/* Whether the key lies beyond the query's start. */
bool listing_wants(const store_query *query, const char *key);

typedef struct {
    cloud_store *cloud;
    const store_query *query;
    store_listing *out;
    page_cursor cursor;
    strings skipped;      /* keys that came but are not results */
    const char *greatest; /* of the keys in `out` and `skipped` */
    bool has_ended;
    size_t seen; /* entries of the current page */
} cloud_lister;

typedef struct {
    const char *whole_key; /* with the store's prefix; NULL if the entry has none */
    bool is_folder;
    bool is_hidden; /* the store's own, and no result */
    bool is_first;  /* of its kind on the page, which shows whether the store went on or started over */
    uint64_t size;
    instant modified;
} listed_entry;

/* Lists by calling `take_page`, which asks for one page, takes each entry and then ends the page. */
MUST_USE err *cloud_list(store *s, const store_query *query, store_listing *out,
                         err *(*take_page)(cloud_lister *l));
/* How many entries to ask for, of a store that gives at most `most`. */
size_t lister_page_size(const cloud_lister *l, size_t most);
/* Adds the parameter with the whole key as its value. */
void lister_add_key(const cloud_lister *l, buf *query, const char *name, const char *key);
MUST_USE err *lister_take(cloud_lister *l, listed_entry entry);
MUST_USE err *lister_end_page(cloud_lister *l, bool is_last, const char *token);
