/* Where configuration files are looked for. Returned paths are absolute, and the caller's. */
#pragma once

#include "cmd/settings/settings.h"

/* How the path of a file begins that root has read on behalf of a user who cannot. */
#define SETTINGS_IN_MEMORY "/proc/self/fd/"

/* The variables that name the file, NULL-terminated. */
extern const char *const config_variables[];

/* The file that a flag or a variable names; NULL if none does. */
char *config_named_file(const settings_search *search);
/* The first of the usual places that has a file; the user's own if none has. */
char *config_search_file(const settings_search *search);
char *config_user_file(void);
