/*
 * Serves a file from pg_wal when recovery asks for it a second time, as it does for its last segment.
 *
 * The server keeps what it has fetched under the file's own name. But pg_wal may also hold a file of that
 * name that was streamed, copied by hand, or left by a crash. So a file that comes whole from the archive,
 * where it can never change, gets a modification time that stands for this run of the server. Only a file
 * that still has that time is served again: any write changes it, and after a restart the archive is read
 * anew. Standbys are left out, since they ask again only when a file has failed them.
 */
#pragma once

#include <stdbool.h>

/* For a file that has just been put at the destination, and is a whole object of the archive. */
void served_again_allow(const char *destination);
/* False if the file must be fetched as usual. */
bool served_again(const char *name, const char *destination);
