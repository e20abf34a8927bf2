/* What a backup takes of a data directory, however that is listed. */
#pragma once

#include "backup/source/source.h"

/* Whether it is a file of wal-c's own that applies only to the server in whose directory it lies. */
bool source_file_is_ours(const char *path);
/*
 * A lost+found or an owner file, which belongs to its volume. It is neither backed up, restored nor pruned.
 */
bool source_file_is_of_volume(const char *path);
/* Whether restoring the file would mislead wal-c, pg_ctl or recovery. No backup of ours holds one. */
bool source_file_misdirects(const char *path);
/* `siblings` is the sorted directory that holds the path. pg_control is left out, since it is read last. */
bool source_leaves_out(const char *path, const strings *siblings);
/* Adds what was found, with a copy of its path. True if it is a directory whose content is wanted. */
bool source_add_found(source *s, source_entry entry);
