/* The changes to a new server's configuration that a command line asks for. */
#pragma once

#include "postgres/conf.h"

typedef struct {
    strings set;             /* "NAME=VALUE" */
    strings unset;           /* names */
    const char *listen_port; /* a number or "auto"; NULL keeps the old server's */
} config_changes;

/*
 * Puts them into `out`, where a setting to unset has no value. Refuses what is malformed, and the settings
 * that wal-c must own. Whether the server knows a name is not asked here.
 */
MUST_USE err *config_changes_parse(const config_changes *changes, bool is_standby, conf_settings *out);
bool config_changes_pick_port(const config_changes *changes);
/* Why the user may not change the setting, or NULL if they may. */
const char *config_changes_objection(const char *name, bool is_standby);
