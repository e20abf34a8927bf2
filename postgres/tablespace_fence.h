/*
 * Keeps a streaming standby from sharing a tablespace with a server on its host.
 *
 * Replaying CREATE TABLESPACE links pg_tblspc to the primary's path, and streamed WAL passes through no hook
 * that could change the path. So such a standby's pg_tblspc is read-only. Replay then stops at the record,
 * with nothing written to the primary's files, and at the next start wal/hooks/tablespace_guard.h gives the
 * tablespace a place of its own. Promotion lifts the fence.
 */
#pragma once

#include "base/err.h"

/* Marks a fenced directory, and explains the fence to whoever meets it. */
#define FENCE_FILE "wal-c.fence"

/*
 * Whether another server of this cluster may use this host's paths: one runs here in another directory, or
 * shared storage is mounted, where a server of another host cannot be seen. A drill, a copy or a branch's
 * server shares no path with the cluster, so it counts only for a standby that is of that kind too.
 */
bool fence_paths_may_be_shared(const char *data_directory, uint64_t system_id, bool is_disposable);
/* Whether the primary, named as for --primary, has a socket or an address of this host. */
bool fence_primary_is_here(const char *primary);
/* ERR_INVALID for the releases whose replay empties the primary's folder before it meets the fence. */
MUST_USE err *fence_check_version(int server_version);

bool fence_stands(const char *data_directory);
MUST_USE err *fence_raise(const char *data_directory);
/* For a hook, while replay waits for it: lets pg_tblspc be changed until the next `fence_raise`. */
MUST_USE err *fence_open(const char *data_directory);
/* Does nothing where none stands. Also removes the links that the fence has kept. */
MUST_USE err *fence_lift(const char *data_directory);
/*
 * Whether this entry of pg_tblspc is left from a DROP TABLESPACE, whose replay the fence kept from removing
 * it.
 */
bool fence_kept_dropped_link(const char *data_directory, const char *link);
