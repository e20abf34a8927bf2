/* What the path of a file in pg_wal says about its server. */
#pragma once

#include "base/common.h"

/* The caller frees it. By text alone, since pg_wal is often a link. */
char *wal_file_data_directory(const char *path);
/* Whether the server has marked the file as ready for archiving. */
bool wal_file_is_ready(const char *path);
bool wal_file_is_of_standby(const char *path);
