/*
 * A file in a restored data directory that says what the server is: the cluster itself, a copy, or a branch's
 * server. All three have the same system identifier, so only this file keeps a misconfigured copy or branch
 * from writing into its source's archive.
 */
#pragma once

#include "archive/archive.h"
#include "base/json.h"

#define ROLE_FILE "wal-c.role"
/* A receiver cannot read the file, so the server of a copy or a branch also has this setting. */
#define ROLE_SETTING "wal_c.role"

typedef struct {
    char *archive;          /* the main one's location; NULL if the directory has no such file */
    char *branch;           /* NULL for the main archive */
    instant branch_created; /* tells it from a later branch of the same name; 0 if unknown */
    bool is_copy;
    lsn planned_end; /* where the WAL ended that the restore planned to replay; only a hint */
    /* For tablespaces that WAL creates. */
    bool beside_source; /* it was restored on the host that the backup came from */
    lsn replay_from, replay_until;
    char *tablespace_folder;
    strings mapped_from, mapped_to;
} server_role;

/* Free `out` after a failure too. */
MUST_USE err *role_read(const char *data_directory, server_role *out);
MUST_USE err *role_write(const char *data_directory, const server_role *role);
void role_free(server_role *role);
#define AUTO_ROLE __attribute__((cleanup(role_free)))

/* ERR_INVALID if the server in this directory must not write to this archive, or has seen it vanish. */
MUST_USE err *role_check_writer(archive *a, const char *data_directory);

/* The value of ROLE_SETTING for a server of this archive; the caller frees it. "" for the cluster itself. */
char *role_setting(const archive *a, bool is_copy);
/* Like `role_check_writer`. `setting` is NULL if the server has none. */
MUST_USE err *role_check_setting(archive *a, const char *setting);
