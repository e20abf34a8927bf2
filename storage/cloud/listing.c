#include "storage/cloud/listing.h"

#include <string.h>

#include "base/text.h"
#include "storage/http/url.h"

/* Pages come empty while a store skips over deleted versions. */
#define MAX_EMPTY_PAGES 10000

err *listing_incomplete(const char *reason)
{
    return err_hint(err_new(ERR_SYSTEM, "the listing cannot be completed: %s", reason),
                    "the store, and any proxy before it, must support listings with continuation tokens "
                    "(ListObjectsV2 on S3)");
}

err *page_cursor_advance(page_cursor *cursor, const char *token, bool page_was_empty)
{
    cursor->empty_pages = page_was_empty ? cursor->empty_pages + 1 : 0;
    if (!token || !*token)
        return listing_incomplete("the store neither ends it nor says how to continue");
    if (text_equal(token, cursor->token) || cursor->empty_pages > MAX_EMPTY_PAGES)
        return listing_incomplete("the store makes no headway");
    str_replace(&cursor->token, str_copy(token));
    return NULL;
}

err *listing_key_of(const cloud_store *cloud, const store_query *query, const char *whole_key,
                    const char **key)
{
    *key = "";
    if (!whole_key)
        return listing_incomplete("an entry has no readable key");
    if (!text_starts_with(whole_key, cloud->prefix) ||
        !text_starts_with(whole_key + strlen(cloud->prefix), query->prefix))
        return listing_incomplete("the store listed a key outside the prefix");
    *key = whole_key + strlen(cloud->prefix);
    return NULL;
}

bool listing_wants(const store_query *query, const char *key)
{
    return !query->start_after || strcmp(key, query->start_after) > 0;
}

size_t lister_page_size(const cloud_lister *l, size_t most)
{
    bool exact = l->query->limit > 0 && l->skipped.count == 0;
    return exact ? MIN(l->query->limit - l->out->count, most) : most;
}

void lister_add_key(const cloud_lister *l, buf *query, const char *name, const char *key)
{
    AUTO_FREE char *whole = cloud_whole_key(l->cloud, key);
    url_add_parameter(query, name, whole);
}

static bool was_listed(const cloud_lister *l, const char *key)
{
    if (!l->greatest || strcmp(key, l->greatest) > 0)
        return false;
    /* Not every store lists in byte order, so going back is no proof yet. */
    for (size_t i = l->out->count; i > 0; i--)
        if (text_equal(l->out->items[i - 1].key, key))
            return true;
    return strings_contain(&l->skipped, key);
}

err *lister_take(cloud_lister *l, listed_entry entry)
{
    const char *key = NULL;
    TRY(listing_key_of(l->cloud, l->query, entry.whole_key, &key));
    if (entry.is_first && was_listed(l, key))
        return listing_incomplete("the store repeats itself instead of continuing");

    /* Web consoles make empty objects that stand for folders. */
    bool is_marker = !entry.is_folder && (!*key || text_ends_with(key, "/"));
    store_object object = {.key = str_copy(key), .size = entry.size, .modified = entry.modified};
    l->seen++;
    if (!l->greatest || strcmp(key, l->greatest) > 0)
        l->greatest = object.key;
    if (is_marker || entry.is_hidden || !listing_wants(l->query, key))
        strings_add(&l->skipped, object.key);
    else
        VEC_PUSH(l->out, object);
    return NULL;
}

err *lister_end_page(cloud_lister *l, bool is_last, const char *token)
{
    bool was_empty = l->seen == 0;
    l->seen = 0;
    l->has_ended = is_last || (l->query->limit > 0 && l->out->count >= l->query->limit);
    return l->has_ended ? NULL : page_cursor_advance(&l->cursor, token, was_empty);
}

err *cloud_list(store *s, const store_query *query, store_listing *out, err *(*take_page)(cloud_lister *l))
{
    cloud_lister l = {.cloud = (cloud_store *)s, .query = query, .out = out};
    err *e = NULL;
    while (!l.has_ended && !e)
        e = take_page(&l);
    strings_free(&l.skipped);
    free(l.cursor.token);
    return e;
}
