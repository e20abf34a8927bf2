/*
 * Which server a settings file belongs to.
 *
 * A server's hooks read their file at every call, so rewriting it for another server redirects them. And a
 * hook's command is no proof of belonging, since pg_upgradecluster copies it to the new cluster. So `init`
 * ends each file with a comment that names its server. A file in a data directory, or in a Debian cluster's
 * folder, is that server's own wherever its text came from.
 *
 * Returned paths are the caller's.
 */
#pragma once

#include "base/buf.h"
#include "base/mem.h"
#include "postgres/debian.h"

/* The server's own file if it has one, and else NULL. */
char *settings_file_find_own(const char *data_directory);
/* The same, or else where it would be. */
char *settings_file_own(const char *data_directory);

void settings_file_sign(buf *text, const char *data_directory, uint64_t system_id);
bool settings_file_is_signed(const char *path);

typedef enum { FILE_IS_ITS_OWN, FILE_IS_ANOTHERS, FILE_DOES_NOT_SAY } settings_file_owner;

/* `system_id` is 0 if unknown. */
settings_file_owner settings_file_owner_for(const char *path, const char *data_directory, uint64_t system_id);

size_t debian_cluster_count(void);
/*
 * The file that the cluster's hooks read, or else its own. NULL means that the usual places are to be
 * searched. They may hold another cluster's settings, so they serve only a command that `starts_afresh`, a
 * cluster whose hooks search them too, and a host's only cluster.
 */
char *settings_file_of_cluster(const debian_cluster *c, bool starts_afresh);
