/* global/pg_control. */
#pragma once

#include "base/buf.h"
#include "postgres/limits.h"
#include "postgres/lsn.h"

#define CONTROL_PATH "global/pg_control"

typedef enum {
    CLUSTER_SHUT_DOWN = 1,
    CLUSTER_SHUT_DOWN_IN_RECOVERY = 2,
    CLUSTER_IN_ARCHIVE_RECOVERY = 5,
    CLUSTER_IN_PRODUCTION = 6,
} cluster_state;

typedef struct {
    uint64_t system_id;
    uint32_t catalog_version;
    uint32_t state; /* a cluster_state, or one that passes in moments */
    lsn checkpoint;
    timeline_id timeline;  /* of the checkpoint */
    bool logs_whole_pages; /* full_page_writes, at the checkpoint */
    lsn min_recovery_point;
    timeline_id min_recovery_timeline;
    uint32_t page_size;
    uint32_t pages_per_file;
    uint32_t segment_size;
    bool has_checksums;
    server_limits limits;
} control;

MUST_USE err *control_parse(const buf *bytes, control *out);
/* Rereads while the CRC is wrong, since the server rewrites the file in place. `bytes` may be NULL. */
MUST_USE err *control_read(const char *data_directory, control *out, buf *bytes);
/* The same through a function that appends a file to `content`. */
MUST_USE err *control_read_with(err *(*read)(void *context, const char *path, buf *content), void *context,
                                const char *path, control *out, buf *bytes);
