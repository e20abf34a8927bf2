/* From the name of a variable or a key in a file to the setting it means. */
#pragma once

#include "cmd/settings.h"

/*
 * Accepts the setting's own name, its variable and its aliases, in any case and with "-" or "_".
 * `*rank` is 0 for our names and those of WAL-G, and higher for names that give way to them.
 * NULL if there is no such setting.
 */
const option *setting_by_name(const char *name, unsigned *rank);

/* For a name that is no setting: NULL if ignoring it is harmless, and otherwise why it is refused. */
MUST_USE err *setting_refuse_unknown(const char *name);
