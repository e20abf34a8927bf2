/* What the directory store's files share: the path of a key, and the checks that it stays in the archive. */
#pragma once

#include "storage/store_impl.h"

typedef struct {
    store base;
    char *root;
} file_store;

/* The caller frees it. */
char *folder_path_of(store *s, const char *key);
bool folder_is_shared(const char *key, const char *other);
MUST_USE err *folder_check_key(const char *key);
MUST_USE err *folder_check_may_change(store *s, const char *key);
MUST_USE err *folder_require_parent(store *s);

MUST_USE err *folder_list(store *s, const store_query *query, store_listing *out);
/* Lists the unfinished files instead of the objects. */
MUST_USE err *folder_list_staged(store *s, const char *prefix, store_listing *out);
