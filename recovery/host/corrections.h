/*
 * Carries the user's corrections from a start that failed to the next attempt.
 *
 * That attempt puts the backup's files back. So the first leaves a record of the configuration as it wrote
 * it, and whatever differs from the record later is the user's doing: a setting, a rule in pg_hba.conf, or a
 * key that was put beside them. The record also keeps what --set gave. It counts only while the directory's
 * recovery has not ended, and is removed once the server is up.
 */
#pragma once

#include "backup/format/layout.h"
#include "postgres/conf.h"

typedef struct {
    char *path; /* relative to the data directory */
    buf content;
} corrected_file;

typedef struct {
    conf_settings settings; /* one to unset has no value */
    VEC(corrected_file) files;
    strings kept; /* the settings and files among these that come from an earlier attempt */
} corrections;

/* Adds nothing unless an attempt has failed in the directory. Free `out` after a failure too. */
MUST_USE err *corrections_load(const char *data_directory, bool is_standby, corrections *out);
/* Puts a setting from this attempt's command line in the place of any that was kept. */
void corrections_overrule(corrections *c, const char *name, const char *value);
/* Saves what was kept. Call it before the files are replaced, so that an interruption loses nothing. */
MUST_USE err *corrections_secure(const corrections *c, const char *data_directory);
/* Records the configuration as it has been written, so that later edits show. Call it before the start. */
MUST_USE err *corrections_watch(const corrections *c, const char *data_directory);
MUST_USE err *corrections_forget(const char *data_directory);
void corrections_free(corrections *c);
