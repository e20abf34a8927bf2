/* What `branch create` and `branch reset` share. */
#pragma once

#include "cmd/commands/recovery_options.h"
#include "recovery/branch/recipe.h"

typedef struct {
    recovery_arguments recovery; /* first, for the shared options */
    const char *ttl, *script;
} branch_arguments;

/* clang-format off */
#define RECIPE_OPTIONS \
    {"ttl", 0, OPTION_TEXT, offsetof(branch_arguments, ttl), .value = "PERIOD", \
     .help = "let `expire` end the branch after so long, such as 8h or 14d"}, \
    {"after-start", 0, OPTION_PATH, offsetof(branch_arguments, script), .value = "FILE", \
     .help = "start the server, and admit no client until psql has run this script"}
/* clang-format on */

/* Puts the flags into `recipe`, and lends that to the request. */
MUST_USE err *read_recipe_options(branch_arguments *given, branch_recipe *recipe);
