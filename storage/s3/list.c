/*
 * The pages of ListObjectsV2, or of the first version of that request, which continues after a key instead of
 * from a token. A store that knows only the first ignores what is new in the second, and its answer shows
 * that.
 */
#include <string.h>

#include "base/text.h"
#include "storage/cloud/listing.h"
#include "storage/s3/call.h"

#define PAGE_SIZE 1000

static void build_marker_query(const cloud_lister *l, buf *out)
{
    const store_query *query = l->query;
    AUTO_FREE char *start = query->start_after ? cloud_whole_key(l->cloud, query->start_after) : NULL;
    /* The first page may have been asked for in the second version, and so have ignored the start. */
    const char *token = l->cursor.token,
               *marker = token && (!start || strcmp(token, start) > 0) ? token : start;
    if (query->shallow)
        url_add_parameter(out, "delimiter", "/");
    url_add_parameter(out, "encoding-type", "url");
    if (marker)
        url_add_parameter(out, "marker", marker);
    url_add_parameter(out, "max-keys", label_of("%zu", lister_page_size(l, PAGE_SIZE)).text);
    lister_add_key(l, out, "prefix", query->prefix);
}

static void build_query(const cloud_lister *l, buf *out)
{
    const store_query *query = l->query;
    const char *token = l->cursor.token;
    if (token)
        url_add_parameter(out, "continuation-token", token);
    if (query->shallow)
        url_add_parameter(out, "delimiter", "/");
    url_add_parameter(out, "encoding-type", "url");
    url_add_parameter(out, "list-type", "2");
    url_add_parameter(out, "max-keys", label_of("%zu", lister_page_size(l, PAGE_SIZE)).text);
    lister_add_key(l, out, "prefix", query->prefix);
    if (query->start_after && !token)
        lister_add_key(l, out, "start-after", query->start_after);
}

/* NULL if it is missing or malformed. The string is the caller's. */
static char *key_in(const xml *page, const xml *parent, const char *name)
{
    char *key = str_copy(xml_text(parent, name));
    if (key && text_equal(xml_text(page, "EncodingType"), "url") && !url_decode(key))
        str_replace(&key, NULL);
    return key;
}

static err *read_details(const xml *entry, listed_entry *out)
{
    const char *size = xml_text(entry, "Size"), *modified = xml_text(entry, "LastModified");
    TRY(parse_number(size ? size : "", &out->size));
    return parse_instant(modified ? modified : "", &out->modified);
}

static err *take_entries(cloud_lister *l, const xml *page, bool are_folders)
{
    const xml *first = xml_child(page, are_folders ? "CommonPrefixes" : "Contents");
    for (const xml *element = first; element; element = xml_next(element)) {
        AUTO_FREE char *key = key_in(page, element, are_folders ? "Prefix" : "Key");
        listed_entry entry = {.whole_key = key, .is_folder = are_folders, .is_first = element == first};
        if (key && !are_folders)
            TRY(err_as(ERR_SYSTEM, err_wrap(read_details(element, &entry),
                                            "the listing cannot be completed: the entry for \"%s\"", key)));
        TRY(lister_take(l, entry));
    }
    return NULL;
}

/* Without a delimiter, S3 leaves it to the client to take the last key. The string is the caller's. */
static char *next_marker(const xml *page)
{
    const char *named = xml_text(page, "NextMarker");
    if (named && *named)
        return key_in(page, page, "NextMarker");
    const xml *last = xml_child(page, "Contents");
    while (xml_next(last))
        last = xml_next(last);
    return key_in(page, last, "Key");
}

static err *take_page(cloud_lister *l)
{
    AUTO_BUF buf query = {0};
    s3_bucket *bucket = (s3_bucket *)l->cloud;
    bool by_marker = bucket->lists_by_marker;
    (by_marker ? build_marker_query : build_query)(l, &query);
    AUTO_CLOUD_CALL cloud_call call = cloud_call_new(l->cloud, "GET", NULL);
    call.query = query.data;
    call.result = "ListBucketResult";
    TRY(cloud_run(&call));
    TRY(take_entries(l, call.document, false));
    TRY(take_entries(l, call.document, true));
    bool is_last = text_equal(xml_text(call.document, "IsTruncated"), "false");
    const char *token = xml_text(call.document, "NextContinuationToken");
    bool is_first_version = !token && !l->cursor.token && xml_child(call.document, "Marker") &&
                            !xml_child(call.document, "KeyCount");
    if (!by_marker && !is_first_version)
        return lister_end_page(l, is_last, token);
    bucket->lists_by_marker = true;
    AUTO_FREE char *marker = next_marker(call.document);
    return lister_end_page(l, is_last, marker);
}

err *s3_list(store *s, const store_query *query, store_listing *out)
{
    return cloud_list(s, query, out, take_page);
}
