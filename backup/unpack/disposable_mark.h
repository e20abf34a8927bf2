/*
 * The proof that wal-c made this very directory as a copy or as a branch's server, so that `discard` may
 * remove it. wal-c.role cannot serve, since `cp -a` and pg_basebackup carry it into directories that somebody
 * else made for another purpose. The mark names its directory by an identity that only a rename keeps.
 */
#pragma once

#include "postgres/ownership.h"

/*
 * Writes the mark, or removes any if the directory is not disposable. Call it once a directory is open for a
 * restore, and again once it is configured, since the mark also notes how the server archives.
 */
MUST_USE err *disposable_mark(const char *data_directory, bool is_disposable);

/*
 * ERR_NOT_FOUND if there is no mark, and ERR_CONFLICT if it is another directory's. `*archiver` is replaced
 * by what `configured_archiver` gave when the mark was written.
 */
MUST_USE err *disposable_read(const char *data_directory, char **archiver);

/* What the directory's configuration archives with, for the caller to free; "" if archive_mode is off. */
MUST_USE err *configured_archiver(const char *data_directory, char **archiver);
