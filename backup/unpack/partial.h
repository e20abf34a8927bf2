/*
 * Fetching only a part of a backup, as WAL-G's --restore-only and --mask do.
 *
 * What is not wanted is left out and not replaced by zeros, so that a query of it fails. A file is left out
 * only if the backup names it as belonging to something that was not asked for.
 *
 * The result must never pass for the cluster. No mask can match both PG_VERSION and pg_control, so no server
 * starts on what a mask has chosen. A directory that lacks tables is made a copy, which archives nothing.
 */
#pragma once

#include "backup/format/sentinel.h"

/* Lists the relations that a directory was fetched without. */
#define PARTIAL_FILE "wal-c.partial"

typedef struct {
    strings restore_only; /* each a list of DATABASE[/[SCHEMA.]TABLE], with commas between */
    const char *mask;     /* a pattern for paths; may be NULL */
} partial_request;

typedef struct partial_fetch partial_fetch;

/* Leaves `*out` NULL if nothing is left out. Free it after a failure too. It borrows from its arguments. */
MUST_USE err *partial_plan(const partial_request *request, const backup_info *backup,
                           const backup_index *index, partial_fetch **out);
/* These three accept NULL, which wants everything. */
bool partial_wants(const partial_fetch *p, const char *path);
/* Marks the directory for what it is. Call it before pg_control is put in place. */
MUST_USE err *partial_announce(const partial_fetch *p, const char *data_directory);
void partial_free(partial_fetch *p);
