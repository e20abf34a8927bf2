/* Any object of an archive by its key, as WAL-G's `st` commands reach it. Keys are as users type them. */
#pragma once

#include "archive/archive.h"

/* Keys come relative to `folder`, which may be NULL; folders come first. */
MUST_USE err *objects_list(archive *a, const char *folder, bool recursive, store_listing *out);
/* Lists the archive's top folder, and fails unless each of the keys exists. */
MUST_USE err *objects_check_read(archive *a, const strings *keys);

typedef struct {
    bool cipher, codec; /* which layers to take off, or to put on */
} object_layers;

/* The codec is the one that the key's extension names. */
MUST_USE err *object_read(archive *a, const char *key, object_layers layers, sink out);
/* To a new file, or into a directory. The file appears whole or not at all. */
MUST_USE err *object_get(archive *a, const char *key, object_layers layers, const char *destination);
/* `path` is NULL for the standard input. The codec's extension is added to the key. */
MUST_USE err *object_put(archive *a, const char *path, const char *key, object_layers layers, bool replace);
/* The object, or else all in the folder of that name. */
MUST_USE err *objects_remove(archive *a, const char *key, size_t *count);
