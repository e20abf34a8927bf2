/*
 * How a branch's server was made, so that `branch reset` can make it again from any host.
 *
 * It is one object in the branch's archive: a line of JSON, and then the bytes of the --after-start script.
 * Settings and scripts may hold secrets, so unlike the branch's record it is encrypted with the archive.
 */
#pragma once

#include "recovery/plan/new_server.h"

#define RECIPE_KEY OWN_FOLDER "recipe.zst"

typedef struct branch_recipe {
    double ttl;              /* seconds; 0 for none */
    const char *script_name; /* NULL if there is no script */
    buf script;
    const char *database; /* in which the script starts; NULL for the usual one */
    bool resets;          /* the branch exists, and begins anew; this is not stored */
    json_t *loaded;       /* owns the strings that loading has set, here and in the server */
} branch_recipe;

/* Reads the user's file, whose path is borrowed. */
MUST_USE err *branch_recipe_read_script(branch_recipe *recipe, const char *path);
/* Stores `server->recipe`, and what else the user chose for that server. */
MUST_USE err *branch_recipe_store(archive *branch, const new_server *server);
/*
 * Fills in what `recipe` and `server` leave open from the stored recipe, if there is one. `recipe` must then
 * outlive `server`.
 */
MUST_USE err *branch_recipe_load(archive *branch, branch_recipe *recipe, new_server *server);

void branch_recipe_free(branch_recipe *recipe);
#define AUTO_RECIPE __attribute__((cleanup(branch_recipe_free)))
