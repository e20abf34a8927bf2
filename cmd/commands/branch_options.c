#include "cmd/commands/branch_options.h"

#define LONGEST_TTL_SECONDS (10 * 366 * 86400.0)

err *read_recipe_options(branch_arguments *given, branch_recipe *recipe)
{
    given->recovery.request.server.recipe = recipe;
    TRY(given->ttl ? err_wrap(parse_period(given->ttl, &recipe->ttl), "--ttl") : NULL);
    if (given->ttl && (recipe->ttl < 1 || recipe->ttl > LONGEST_TTL_SECONDS))
        return err_hint(err_new(ERR_INVALID, "--ttl must be between a second and ten years"),
                        "a branch that is created without it never expires");
    return given->script ? branch_recipe_read_script(recipe, given->script) : NULL;
}
