/* The pages of ListObjectsV2. */
#include "base/text.h"
#include "storage/cloud/listing.h"
#include "storage/s3/call.h"

#define PAGE_SIZE 1000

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
            TRY(err_as(ERR_SYSTEM, err_wrap(read_details(element, &entry), "the entry for \"%s\"", key)));
        TRY(lister_take(l, entry));
    }
    return NULL;
}

static err *take_page(cloud_lister *l)
{
    AUTO_BUF buf query = {0};
    build_query(l, &query);
    AUTO_CLOUD_CALL cloud_call call = cloud_call_new(l->cloud, "GET", NULL);
    call.query = query.data;
    call.result = "ListBucketResult";
    TRY(cloud_run(&call));
    TRY(take_entries(l, call.document, false));
    TRY(take_entries(l, call.document, true));
    bool is_last = text_equal(xml_text(call.document, "IsTruncated"), "false");
    return lister_end_page(l, is_last, xml_text(call.document, "NextContinuationToken"));
}

err *s3_list(store *s, const store_query *query, store_listing *out)
{
    return cloud_list(s, query, out, take_page);
}
