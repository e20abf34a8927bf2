/* Making the copied files a standby or an independent copy. To the server, both are a recovery from its
 * pg_wal. */
#pragma once

#include "backup/source/remote.h"
#include "recovery/clone/clone.h"
#include "recovery/configure/recovery_config.h"

typedef struct {
    new_server server; /* the request's, with the role and the primary that the source has decided */
    clone_result *result;
    char *directory, *conninfo, *programs;
    uint32_t segment_size;
    recovery_plan plan;
    recovery_setup setup;
    host_fit fit;
} clone_setup;

/*
 * Asks the source all that the settings depend on. `first` is the session that followed the user's own
 * settings. `out` must not move. Free it after a failure too.
 */
MUST_USE err *clone_setup_prepare(const clone_request *request, replication *walsender, const session *first,
                                  clone_result *result, clone_setup *out);
/*
 * Checks the source's configuration against this host, before anything is copied. `saved` holds what the
 * source keeps outside its data directory. It is borrowed, and NULL if no file can be read over SQL.
 */
MUST_USE err *clone_setup_check(clone_setup *s, const remote_access *access, const source *saved);
/* Writes the role and the settings. `backup` is borrowed. */
MUST_USE err *clone_setup_write(clone_setup *s, const destination *d, const backup_info *backup,
                                const char *tablespace_folder);
MUST_USE err *clone_setup_start(clone_setup *s);
void clone_setup_free(clone_setup *s);
