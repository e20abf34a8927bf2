/*
 * Deals with what a reused directory held before the restore.
 *
 * A file stays if the backup has its path and writing to it harms nobody else; part_writer.h then keeps the
 * pages that match. The rest is removed at the end, except for the server's logs and for WAL that was never
 * archived. Nothing is changed or removed through a link that is not the restore's own.
 */
#pragma once

#include "backup/unpack/destination.h"

/* Inside pg_wal, where the server ignores it and backups leave it out. */
#define UNARCHIVED_FOLDER "wal-c.unarchived"

typedef struct stale_files stale_files;

/*
 * Makes pg_wal safe to write into. Segments that the old server never archived are moved aside, since they
 * may hold commits that exist nowhere else.
 */
MUST_USE err *stale_prepare_wal(const destination *d);

MUST_USE err *stale_files_find(const destination *d, stale_files **out);
/* Keeps what is at the entry's path if the restore can write into it, and removes it otherwise. */
MUST_USE err *stale_files_reuse(stale_files *stale, const index_entry *entry, const char *full_path);
/* Removes all that no entry has claimed. */
MUST_USE err *stale_files_remove(stale_files *stale);
void stale_files_free(stale_files *stale);
