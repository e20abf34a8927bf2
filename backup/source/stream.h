/* A server's files as one BASE_BACKUP stream gives them: once, and in its order. One thread reads it. */
#pragma once

#include "backup/format/tar_reader.h"
#include "backup/source/source.h"
#include "postgres/base_backup.h"

typedef struct {
    base_backup backup;
    throttle *rate; /* of reading; may be NULL */
    char *tablespace_folder;
    index_items tablespaces;
    strings outline; /* the directories that come first */
    buf control;     /* pg_control, once the stream is over */

    size_t tar_number; /* the stream has one tar for each tablespace; counted from 1 */
    tar_reader *tar;
    wire input, content;
    uint64_t left; /* of the current file */
    char *path;
    strings left_out;
    size_t outlined;
    uint32_t directory_mode;
} stream_source;

/* Starts the backup. `out` must not move. Free it after a failure too. */
MUST_USE err *stream_source_start(replication *walsender, bool fast, backup_mode *mode, stream_source *out);
/* Skips to the next entry that a backup takes, whose path is valid until the next call; NULL at the end. */
MUST_USE err *stream_source_next(stream_source *s, source_entry *entry);
/* The next bytes of the current file. */
MUST_USE err *stream_source_read(stream_source *s, void *into, size_t length);
/* Accepts one that is all zeros. */
void stream_source_free(stream_source *s);
