/* Files and directories. `name` arguments are for messages only. A missing path is ERR_NOT_FOUND. */
#pragma once

#include <sys/types.h>

#include "base/buf.h"
#include "base/mem.h"
#include "base/path.h"

void file_close(int *fd);
/* Closes the descriptor, unless negative, when its scope ends. */
#define AUTO_CLOSE __attribute__((cleanup(file_close)))

/* Opens close-on-exec; a new file gets mode 0600. */
MUST_USE err *file_open(const char *path, int flags, int *fd);
bool file_exists(const char *path);
bool dir_has(const char *directory, const char *name);
/* Reads until `length` or the end of the file, and says how much that was. */
MUST_USE err *file_read_at(int fd, const char *name, void *into, size_t length, uint64_t offset, size_t *got);
MUST_USE err *file_write_at(int fd, const char *name, const void *data, size_t length, uint64_t offset);
/* Streams at most `length` bytes from `offset`. */
MUST_USE err *file_stream(int fd, const char *name, uint64_t offset, uint64_t length, sink out);
/* Appends a small file, or what a pipe holds, to `out`. */
MUST_USE err *file_read_all(const char *path, buf *out);
MUST_USE err *file_sync(int fd, const char *name);

/* Writes a stream to a file from its start. */
typedef struct {
    int fd;
    const char *name;
    uint64_t written;
} file_writer;
sink file_writer_sink(file_writer *writer);

/* The sorted names in a directory, without "." and "..". */
MUST_USE err *dir_list(const char *path, strings *names);
MUST_USE err *dir_sync(const char *path);
/* Durably creates the directory and its missing parents, with mode 0700. It may exist already. */
MUST_USE err *dir_create_all(const char *path);
/* Removes a file or a whole tree without following links. It may be absent already. */
MUST_USE err *path_remove_all(const char *path);
