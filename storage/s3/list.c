/* Listings, page by page. Expiry deletes by what they show, so any doubt about completeness is an error. */
#include <string.h>

#include "base/text.h"
#include "storage/s3/call.h"

#define PAGE_SIZE 1000
/* Pages come empty while a store skips over deleted versions. */
#define MAX_EMPTY_PAGES 10000

typedef struct {
    s3_bucket *bucket;
    const store_query *query;
    store_listing *out;
    strings skipped;      /* keys that came but are not results */
    const char *greatest; /* of the keys in `out` and `skipped` */
    char *token;
    unsigned empty_pages; /* in a row */
} lister;

static err *cannot_complete(const char *reason)
{
    return err_hint(
        err_new(ERR_SYSTEM, "the listing cannot be completed: %s", reason),
        "the store, and any proxy before it, must support ListObjectsV2 with continuation tokens");
}

static void add_key_parameter(const lister *l, buf *query, const char *name, const char *key)
{
    AUTO_FREE char *whole = str_format("%s%s", l->bucket->prefix, key);
    url_add_parameter(query, name, whole);
}

static void build_query(const lister *l, buf *out)
{
    const store_query *query = l->query;
    bool exact = query->limit > 0 && l->skipped.count == 0;
    size_t wanted = exact ? MIN(query->limit - l->out->count, PAGE_SIZE) : PAGE_SIZE;
    if (l->token)
        url_add_parameter(out, "continuation-token", l->token);
    if (query->shallow)
        url_add_parameter(out, "delimiter", "/");
    url_add_parameter(out, "encoding-type", "url");
    url_add_parameter(out, "list-type", "2");
    url_add_parameter(out, "max-keys", label_of("%zu", wanted).text);
    add_key_parameter(l, out, "prefix", query->prefix);
    if (query->start_after && !l->token)
        add_key_parameter(l, out, "start-after", query->start_after);
}

static bool was_listed(const lister *l, const char *key)
{
    if (!l->greatest || strcmp(key, l->greatest) > 0)
        return false;
    /* Not every store lists in byte order, so going back is no proof yet. */
    for (size_t i = l->out->count; i > 0; i--)
        if (text_equal(l->out->items[i - 1].key, key))
            return true;
    return strings_contain(&l->skipped, key);
}

static err *read_details(const xml *entry, store_object *out)
{
    const char *size = xml_text(entry, "Size"), *modified = xml_text(entry, "LastModified");
    TRY(parse_number(size ? size : "", &out->size));
    return parse_instant(modified ? modified : "", &out->modified);
}

/* `may_repeat` is for the first entry of a page, which shows whether the store went on or started over. */
static err *take_entry(lister *l, const xml *entry, bool is_folder, bool encoded, bool may_repeat)
{
    AUTO_FREE char *whole = str_copy(xml_text(entry, is_folder ? "Prefix" : "Key"));
    if (!whole || (encoded && !url_decode(whole)))
        return cannot_complete("an entry has no readable key");
    if (!text_starts_with(whole, l->bucket->prefix) ||
        !text_starts_with(whole + strlen(l->bucket->prefix), l->query->prefix))
        return cannot_complete("the store listed a key outside the prefix");
    const char *key = whole + strlen(l->bucket->prefix);
    if (may_repeat && was_listed(l, key))
        return cannot_complete("the store repeats itself instead of continuing");

    store_object object = {0};
    if (!is_folder)
        TRY(err_as(ERR_SYSTEM, err_wrap(read_details(entry, &object), "the entry for \"%s\"", key)));
    /* Web consoles make empty objects that stand for folders. */
    bool is_marker = !is_folder && (!*key || text_ends_with(key, "/"));
    object.key = str_copy(key);
    if (!l->greatest || strcmp(key, l->greatest) > 0)
        l->greatest = object.key;
    if (is_marker || (l->query->start_after && strcmp(key, l->query->start_after) <= 0))
        strings_add(&l->skipped, object.key);
    else
        VEC_PUSH(l->out, object);
    return NULL;
}

static err *take_entries(lister *l, const xml *page, bool are_folders)
{
    bool encoded = text_equal(xml_text(page, "EncodingType"), "url");
    const xml *first = xml_child(page, are_folders ? "CommonPrefixes" : "Contents");
    for (const xml *entry = first; entry; entry = xml_next(entry)) {
        TRY(take_entry(l, entry, are_folders, encoded, entry == first));
        l->empty_pages = 0;
    }
    return NULL;
}

static err *take_page(lister *l, bool *more)
{
    AUTO_BUF buf query = {0};
    build_query(l, &query);
    AUTO_CALL s3_call call = call_new(l->bucket, "GET", NULL);
    call.query = query.data;
    call.result = "ListBucketResult";
    TRY(call_run(&call));
    l->empty_pages++;
    TRY(take_entries(l, call.document, false));
    TRY(take_entries(l, call.document, true));

    const char *truncated = xml_text(call.document, "IsTruncated");
    const char *token = xml_text(call.document, "NextContinuationToken");
    *more = !text_equal(truncated, "false") && (l->query->limit == 0 || l->out->count < l->query->limit);
    if (!*more)
        return NULL;
    if (!token || !*token)
        return cannot_complete("the store neither ends it nor says how to continue");
    if (text_equal(token, l->token) || l->empty_pages > MAX_EMPTY_PAGES)
        return cannot_complete("the store makes no headway");
    str_replace(&l->token, str_copy(token));
    return NULL;
}

err *s3_list(store *s, const store_query *query, store_listing *out)
{
    lister l = {.bucket = (s3_bucket *)s, .query = query, .out = out};
    err *e = NULL;
    for (bool more = true; more && !e;)
        e = take_page(&l, &more);
    strings_free(&l.skipped);
    free(l.token);
    return e;
}
