/* Any object of an archive by its key, as WAL-G's `st` commands reach it. Keys are as users type them. */
#pragma once

#include "archive/archive.h"
#include "base/hash.h"
#include "storage/versions.h"

/* Keys come relative to `folder`, which may be NULL; folders come first. */
MUST_USE err *objects_list(archive *a, const char *folder, bool recursive, store_listing *out);
/* Every version of the objects in the folder, at any depth if `recursive`, with keys relative to it. */
MUST_USE err *objects_list_versions(archive *a, const char *folder, bool recursive, store_versions *out);
/* The object of that key alone, or else all in the folder of that name. The keys are whole. */
MUST_USE err *objects_named(archive *a, const char *key, store_listing *out);
/* Fills `out` with the one object. ERR_NOT_FOUND for a folder too. */
MUST_USE err *object_stat(archive *a, const char *key, store_listing *out);
/* The keys that match step by step, as in a shell. Those of folders end in "/". ERR_NOT_FOUND if none does.
 */
MUST_USE err *objects_match(archive *a, const char *pattern, strings *out);
/* Lists the archive's top folder, and fails unless each of the keys exists. */
MUST_USE err *objects_check_read(archive *a, const strings *keys);

typedef struct {
    bool cipher, codec; /* which layers to take off, or to put on */
} object_layers;

/* The codec is the one that the key's extension names. */
MUST_USE err *object_read(archive *a, const char *key, object_layers layers, sink out);
MUST_USE err *object_digest(archive *a, const char *key, object_layers layers, digest *out);
/* Whether its content, decrypted and decompressed, is that of the file. */
MUST_USE err *object_equals_file(archive *a, const char *key, const char *path, bool *is_equal);
/* To a new file, or into a directory. The file appears whole or not at all. */
MUST_USE err *object_get(archive *a, const char *key, object_layers layers, const char *destination);
/* `path` is NULL for the standard input. The codec's extension is added to the key. */
MUST_USE err *object_put(archive *a, const char *path, const char *key, object_layers layers, bool replace);
/* The object, or else all in the folder of that name. */
MUST_USE err *objects_remove(archive *a, const char *key, size_t *count);
/* For good: the object's version of this `id`, or if that is NULL, every version of what the key names. */
MUST_USE err *objects_remove_versions(archive *a, const char *key, const char *id, size_t *count);
