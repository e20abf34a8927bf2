/* Making a full backup out of a chain, from the archive alone. The chain is only read. */
#pragma once

#include "backup/format/sentinel.h"

typedef struct {
    backup_info backup;
    char *merged;      /* the name of the link that was asked for */
    size_t link_count; /* 0 if `backup` was there already */
} merge_result;

/* `name` may be LATEST. Free `out` after a failure too. */
MUST_USE err *backup_merge(archive *a, const char *name, merge_result *out);
void merge_result_free(merge_result *result);
