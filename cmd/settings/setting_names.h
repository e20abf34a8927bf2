/* From the name of a variable or a key in a file to the setting it means. */
#pragma once

#include "cmd/settings/settings.h"

/*
 * Accepts the setting's own name, its variable and its aliases, in any case and with "-" or "_".
 * `*rank` is 0 for our names and, unless called as wal-g, for those of WAL-G. Higher ranks give way.
 * NULL if there is no such setting.
 */
const option *setting_by_name(const char *name, unsigned *rank);
/* The same for aliases alone. */
const option *setting_by_alias(const char *name, unsigned *rank);
/* The variable of libpq that the name spells, for the caller to free; NULL if none. */
char *setting_libpq_variable(const char *name);
/* Whether the name is that of a secret setting, or of libpq's variable for a password. */
bool setting_name_is_secret(const char *name);
/* Whether it is one of WAL-G's settings that we ignore or refuse. */
bool setting_is_foreign(const char *name);

/* For a name that is no setting: NULL if ignoring it is harmless, and otherwise why it is refused. */
MUST_USE err *setting_refuse_unknown(const char *name, setting_source source);
/* The setting that a variable of the environment gives; NULL for the variables of other programs. */
const option *setting_by_variable(const char *variable, unsigned *rank);
/* For a variable that gives no setting: whether it was meant to, so that it cannot just be passed over. */
bool setting_variable_is_ours(const char *variable);
/* A slip in one of these, or in its name, would have data stored in the clear. Accepts NULL. */
bool setting_is_about_encryption(const char *name);
