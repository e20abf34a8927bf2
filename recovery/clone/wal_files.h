/* Streamed WAL as the files of a pg_wal. */
#pragma once

#include "base/mem.h"
#include "postgres/wal_stream.h"

typedef struct {
    char *directory;
    uint32_t segment_size;
    strings segments; /* their names, in the order of replay */
    int fd;           /* of the last, while it is unfinished */
} wal_files;

/* The directory and its archive_status must exist. */
wal_consumer wal_files_begin(wal_files *files, const char *data_directory, uint32_t segment_size);
/* Makes all of it durable. */
MUST_USE err *wal_files_end(wal_files *files);
/* Keeps replay from creating tablespaces in the source's places, as the directory's role file says. */
MUST_USE err *wal_files_guard_tablespaces(const wal_files *files);
/* Removes the segments, so that the next run does not take them for an old server's. */
void wal_files_discard(wal_files *files);
/* Accepts one that is all zeros. */
void wal_files_free(wal_files *files);
