/*
 * Restoring only some databases. The others' relations become sparse files of zeros, so that replay can write
 * to them.
 */
#pragma once

#include "backup/format/index.h"

/* Borrows from the index. */
typedef VEC(const index_item *) skipped_databases;

/* The templates and "postgres" always come back. ERR_INVALID for a name that the backup does not know. */
MUST_USE err *selection_make(const backup_index *index, const strings *wanted, skipped_databases *out);
bool selection_wants(const skipped_databases *skipped, const char *path);
