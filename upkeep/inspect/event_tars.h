/* The catalogs and small tables of a chain that can only be read from the start of its parts, as WAL-G's. */
#pragma once

#include "backup/chain/chain.h"

typedef struct {
    VEC(buf) contents;
    json_t *places; /* in `contents`, by path */
} gathered_files;

/* ERR_INVALID if that would take too long a download. Free `out` after a failure too. */
MUST_USE err *gathered_files_load(chain *members, gathered_files *out);
/* NULL if it was not gathered. */
const buf *gathered_files_find(const gathered_files *files, const char *path);
void gathered_files_free(gathered_files *files);
