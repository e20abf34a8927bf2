/* Files that appear whole or not at all. Until then they have no name, where the file system allows. */
#pragma once

#include "base/buf.h"

/* Where a file must have a name while it is written, the name starts with this. */
#define STAGED_PREFIX ".wal-c-staged-"

typedef struct {
    int fd; /* open for reading and writing, mode 0600 */
    char *temporary_path;
} staged_file;
#define STAGED_NONE ((staged_file){.fd = -1})

enum {
    STAGED_REPLACE = 1, /* otherwise an existing file is ERR_CONFLICT, and is left alone */
    STAGED_DURABLE = 2, /* sync the file before it is named, and its directory after */
};

MUST_USE err *staged_open(const char *directory, staged_file *file);
/* Names the file. `path` must be on the file system it was opened on. */
MUST_USE err *staged_commit(staged_file *file, const char *path, unsigned flags);
/* Closes the file, which vanishes unless committed. Safe to repeat. */
void staged_close(staged_file *file);
#define AUTO_STAGED __attribute__((cleanup(staged_close)))

/* Durably replaces or creates a file with these bytes and mode 0600. */
MUST_USE err *file_replace(const char *path, const void *data, size_t length);
