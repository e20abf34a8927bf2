#include "upkeep/copy/terms.h"

#include "archive/record.h"
#include "archive/terms.h"

err *terms_list_lasting(archive *a, store_listing *out)
{
    return copy_list(a, &(store_query){.prefix = TERMS_FOLDER}, term_key_is_lasting, out);
}

static err *is_readable(archive *a, const char *key, bool *readable)
{
    AUTO_JSON json_t *record = NULL;
    err *e = record_get(archive_store(a), key, MIB, &record);
    *readable = !e;
    return err_ignore(ERR_NOT_FOUND, err_ignore(ERR_CORRUPT, e));
}

/* A record that the copy has of its own, and can read, is left alone. */
static err *choose(const copy_pair *pair, const store_object *object, const store_object *there,
                   copy_items *items)
{
    bool copy_is_readable = true, original_is_readable = false;
    if (there && there->size != object->size)
        TRY(is_readable(pair->to, object->key, &copy_is_readable));
    if (!copy_is_readable)
        TRY(is_readable(pair->from, object->key, &original_is_readable));
    if (!there || original_is_readable)
        VEC_PUSH(items, (copy_item){object, .replaces = there != NULL});
    return NULL;
}

err *terms_copy(const copy_pair *pair, const store_listing *original)
{
    AUTO_LISTING store_listing present = {0};
    AUTO_COPY_ITEMS copy_items items = {0};
    TRY(original->count ? terms_list_lasting(pair->to, &present) : NULL);
    VEC_EACH (object, original)
        TRY(choose(pair, object, store_listing_find(&present, object->key), &items));
    return copy_objects(pair, &(content_rules){0}, &items, 1, NULL);
}
