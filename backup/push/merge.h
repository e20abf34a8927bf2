/*
 * Makes a full backup out of a chain, from the archive alone. The chain is only read.
 *
 * The chain's files go through the same packer as a live server's. A chain without frames, such as WAL-G's,
 * is unpacked to disk first (spool.h). A lone full backup of WAL-G's only gains an index
 * (backup/tar_stream/adopt.h).
 */
#pragma once

#include "backup/format/sentinel.h"

typedef struct {
    const char *name;    /* may be LATEST */
    const char *scratch; /* a directory, for a chain whose parts have no frames */
} merge_request;

typedef struct {
    backup_info backup;
    char *merged;        /* the name of the member that was asked for */
    size_t member_count; /* 0 if `backup` was there already, and 1 if it has only gained an index */
} merge_result;

/* Free `out` after a failure too. */
MUST_USE err *backup_merge(archive *a, const merge_request *request, merge_result *out);
void merge_result_free(merge_result *result);
