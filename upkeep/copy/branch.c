#include "upkeep/copy/branch.h"

#include "base/text.h"
#include "recovery/branch/recipe.h"

bool branch_record_has_changed(const branch_record *copied, const branch_record *original)
{
    AUTO_FREE char *marked = strings_join(&original->marked, " ");
    AUTO_FREE char *marked_in_copy = strings_join(&copied->marked, " ");
    return !text_equal(marked, marked_in_copy) || copied->opens_at != original->opens_at;
}

/* A reset stores the recipe after the record, so an earlier pass may have taken the old one. */
err *branch_copy_recipe(const copy_pair *pair, const content_rules *rules)
{
    AUTO_LISTING store_listing original = {0};
    AUTO_COPY_ITEMS copy_items items = {0};
    bool is_there = false;
    stored_relation relation = STORED_DIFFERENT;
    TRY(store_list(archive_store(pair->from), &(store_query){.prefix = RECIPE_KEY}, &original));
    const store_object *recipe = store_listing_find(&original, RECIPE_KEY);
    if (!recipe)
        return NULL;
    TRY(store_exists(archive_store(pair->to), RECIPE_KEY, &is_there));
    /* Under another key the bytes always differ. */
    TRY(is_there && !rules->changes_key ? copy_compare(pair, RECIPE_KEY, &relation) : NULL);
    if (relation == STORED_EQUAL)
        return NULL;
    VEC_PUSH(&items, (copy_item){recipe, .replaces = is_there});
    TRY(copy_objects(pair, rules, &items, 1, NULL));
    if (content_is_bad(&items.items->verdict))
        copy_note_problem(
            pair, str_format("a branch's recipe is damaged in the source: %s", items.items->verdict.problem));
    return NULL;
}
