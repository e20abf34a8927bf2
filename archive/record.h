/* The archive's small JSON objects, which are stored neither compressed nor encrypted. */
#pragma once

#include "base/json.h"
#include "storage/store.h"

/*
 * ERR_NOT_FOUND if there is none, and ERR_CORRUPT if it is not JSON or has more than `limit` bytes. Every
 * error names the object; pass an error in its members through `store_name_object`. `*out` is NULL after a
 * failure.
 */
MUST_USE err *record_get(store *s, const char *key, size_t limit, json_t **out);
/* The same through `store_get_fresh`. */
MUST_USE err *record_get_fresh(store *s, const char *key, size_t limit, json_t **out);

typedef enum { RECORD_COMPACT, RECORD_INDENTED, RECORD_INDENTED_WITH_NEWLINE } record_layout;

/* Appends the bytes that the next two would store. */
void record_print(const json_t *record, record_layout layout, buf *out);
/* ERR_CONFLICT if the key is taken. */
MUST_USE err *record_create(store *s, const char *key, const json_t *record, record_layout layout);
MUST_USE err *record_replace(store *s, const char *key, const json_t *record, record_layout layout);
