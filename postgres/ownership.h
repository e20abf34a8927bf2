/*
 * Which data directory a tablespace folder, a WAL directory or a mounted volume belongs to.
 *
 * A link proves nothing: a copy of a data directory links to the original's files, and an abandoned one to
 * those of its successor. So each such place has an owner file. It is written only by someone who knows: the
 * restore that makes the place, and wal-c beside a server that is running on it. It names the directory and
 * the place by inode and birth time, which a rename keeps and a copy does not.
 *
 * A `place` is a tablespace's version folder, such as /mnt/fast/PG_18_202506291, or any other directory.
 */
#pragma once

#include "base/mem.h"
#include "base/units.h"

/* Follows a version folder's name, since DROP TABLESPACE fails on a file inside the folder. */
#define OWNER_FILE_SUFFIX ".wal-c-owner"
/* Inside any other place. PostgreSQL's tools pass over names that begin like this. */
#define OWNER_FILE "pgsql_tmp" OWNER_FILE_SUFFIX
/* In the data directory of a copy or a branch's server; backup/unpack/disposable_mark.h writes it. */
#define DISPOSABLE_FILE "wal-c.disposable"

/* Stays the same when the directory is renamed, and differs for a copy. Empty if it does not exist. */
label directory_identity(const char *directory);

/* The name of its folder in each tablespace. Empty without a pg_control. */
label ownership_version_folder(const char *data_directory);

/* Records that the place, which the caller has made or proved, is this directory's alone. */
MUST_USE err *ownership_claim(const char *data_directory, const char *place);
/* If a server is proved to run in the directory, records it as a user of its places. Failures are logged. */
void ownership_note_running(const char *data_directory);
/* Removes the owner files of the `known` places that are gone, and sets `known` to the present places. */
void ownership_forget_dropped(const char *data_directory, strings *known);

/*
 * ERR_CONFLICT, saying why, unless the place is this directory's alone, so that it may be written or removed
 * once the directory's server is stopped. One that really lies inside the directory needs no owner file.
 */
MUST_USE err *ownership_prove(const char *data_directory, const char *place);
/* The same for all that lies inside the directory: mounted volumes, and the directories of other servers. */
MUST_USE err *ownership_prove_contents(const char *data_directory);
/* The part of that proof which looks for a visible server, other than this directory's, on the place. */
MUST_USE err *ownership_refuse_running_users(const char *data_directory, const char *place);
/* Adds the places that the directory's links lead to: its tablespaces' folders, and a linked pg_wal. */
void ownership_list_places(const char *data_directory, strings *places);
/* Removes a place that has been proved, with its owner file. A mount point stays, emptied. */
MUST_USE err *ownership_remove_place(const char *place);

/* ERR_CONFLICT if `path` lies in a data directory, tablespace or WAL directory of another than this one. */
MUST_USE err *ownership_check_outside_others(const char *data_directory, const char *path);
/* Whether it holds nothing but directories and what a fresh file system has. It may be absent. */
MUST_USE err *directory_is_unused(const char *directory, bool *unused);
