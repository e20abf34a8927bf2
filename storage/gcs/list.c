/* Listings. A start includes the name itself, and folders come in an array of their own. */
#include <string.h>

#include "base/text.h"
#include "storage/cloud/listing.h"
#include "storage/gcs/bucket.h"

err *gcs_ask_page(cloud_call *call, const store_query *query, const char *token, size_t size, bool versions)
{
    AUTO_FREE char *prefix = cloud_whole_key(call->cloud, query->prefix);
    AUTO_FREE char *start = query->start_after ? cloud_whole_key(call->cloud, query->start_after) : NULL;
    AUTO_BUF buf parameters = {0};
    if (query->shallow)
        url_add_parameter(&parameters, "delimiter", "/");
    url_add_parameter(&parameters, "fields",
                      "kind,nextPageToken,prefixes,items(name,size,generation,timeCreated,timeDeleted)");
    url_add_parameter(&parameters, "maxResults", label_of("%zu", size).text);
    if (token)
        url_add_parameter(&parameters, "pageToken", token);
    url_add_parameter(&parameters, "prefix", prefix);
    url_add_parameter(&parameters, "prettyPrint", "false");
    if (start && strcmp(start, prefix) > 0)
        url_add_parameter(&parameters, "startOffset", start);
    if (versions)
        url_add_parameter(&parameters, "versions", "true");
    call->query = parameters.data;
    call->result = "storage#objects";
    err *e = cloud_run(call);
    call->query = NULL;
    return e;
}

err *gcs_read_details(const json_t *item, uint64_t *size, instant *created)
{
    const char *time = json_member_text(item, "timeCreated");
    if (!gcs_member_number(item, "size", size) || !time || !err_succeeded(parse_instant(time, created)))
        return listing_incomplete("an entry has no readable size or time");
    return NULL;
}

/* A branch may be opened as a store of its own, so the folder can be at any depth. */
bool gcs_is_hidden(const store_query *query, const char *name)
{
    return name && strstr(name, GCS_PIECES_FOLDER) && !strstr(query->prefix, GCS_PIECES_FOLDER);
}

static err *take_entries(cloud_lister *l, const json_t *entries, bool are_folders)
{
    for (size_t i = 0; i < json_array_size(entries); i++) {
        const json_t *entry = json_array_get(entries, i);
        const char *name = are_folders ? json_string_value(entry) : json_member_text(entry, "name");
        listed_entry listed = {.whole_key = name,
                               .is_folder = are_folders,
                               .is_hidden = gcs_is_hidden(l->query, name),
                               .is_first = i == 0};
        if (!are_folders)
            TRY(gcs_read_details(entry, &listed.size, &listed.modified));
        TRY(lister_take(l, listed));
    }
    return NULL;
}

static err *take_page(cloud_lister *l)
{
    AUTO_CLOUD_CALL cloud_call call = cloud_call_new(l->cloud, "GET", NULL);
    size_t size = MIN(lister_page_size(l, GCS_PAGE_SIZE) + (l->query->start_after != NULL), GCS_PAGE_SIZE);
    TRY(gcs_ask_page(&call, l->query, l->cursor.token, size, false));
    TRY(take_entries(l, json_object_get(call.json, "items"), false));
    TRY(take_entries(l, json_object_get(call.json, "prefixes"), true));
    const char *token = json_member_text(call.json, "nextPageToken");
    return lister_end_page(l, !token || !*token, token);
}

err *gcs_list(store *s, const store_query *query, store_listing *out)
{
    return cloud_list(s, query, out, take_page);
}
