/*
 * Listings. Only a recent version of the API can be told where to start, and takes that name itself too. An
 * older one lists from the prefix on, which is slower and as exact, since the reply is filtered anyway.
 */
#include <string.h>
#include <time.h>

#include "base/text.h"
#include "storage/azure/container.h"
#include "storage/cloud/listing.h"

#define VERSION_WITH_START "2026-02-06"

static void add_key(const cloud_call *call, buf *query, const char *name, const char *key)
{
    AUTO_FREE char *whole = cloud_whole_key(call->cloud, key);
    if (*whole)
        url_add_parameter(query, name, whole);
}

static err *ask(cloud_call *call, const store_query *query, const char *marker, size_t size, bool versions,
                bool with_start)
{
    AUTO_BUF buf parameters = {0};
    url_add_parameter(&parameters, "comp", "list");
    if (query->shallow)
        url_add_parameter(&parameters, "delimiter", "/");
    if (versions)
        url_add_parameter(&parameters, "include", "versions");
    if (marker)
        url_add_parameter(&parameters, "marker", marker);
    url_add_parameter(&parameters, "maxresults", label_of("%zu", size).text);
    add_key(call, &parameters, "prefix", query->prefix);
    url_add_parameter(&parameters, "restype", "container");
    if (with_start)
        add_key(call, &parameters, "startFrom", query->start_after);
    bool needs_newer = with_start && !((azure_container *)call->cloud)->settings->api_version;
    cloud_set_header(call, "x-ms-version", needs_newer ? VERSION_WITH_START : NULL);
    call->query = parameters.data;
    call->result = "EnumerationResults";
    err *e = cloud_run(call);
    call->query = NULL;
    return e;
}

err *azure_ask_page(cloud_call *call, const store_query *query, const char *marker, size_t size,
                    bool versions)
{
    azure_container *container = (azure_container *)call->cloud;
    const char *chosen = container->settings->api_version;
    bool with_start = query->start_after && strcmp(query->start_after, query->prefix) > 0 &&
                      !container->start_rejected && (!chosen || strcmp(chosen, VERSION_WITH_START) >= 0);
    err *e = ask(call, query, marker, size, versions, with_start);
    if (with_start && cloud_refused_with(call, 400, NULL) && !err_is(e, ERR_TRANSIENT)) {
        err_free(e);
        e = ask(call, query, marker, size, versions, false);
        if (!e)
            container->start_rejected = true;
    }
    TRY(e);
    return xml_child(call->document, "Blobs") ? NULL : listing_incomplete("a page has no list of blobs");
}

err *azure_read_details(const xml *blob, uint64_t *size, instant *modified)
{
    const xml *properties = xml_child(blob, "Properties");
    if (xml_child(properties, "ResourceType"))
        return azure_refuse_hierarchy();
    const char *length = xml_text(properties, "Content-Length"),
               *date = xml_text(properties, "Last-Modified");
    struct tm fields = {0};
    if (!length || !date || !err_succeeded(parse_number(length, size)) ||
        !text_equal(strptime(date, "%a, %d %b %Y %T GMT", &fields), ""))
        return listing_incomplete("an entry has no readable size or time");
    *modified = timegm(&fields) * MICROS_PER_SECOND;
    return NULL;
}

static err *take_entries(cloud_lister *l, const xml *entries, bool are_folders)
{
    const xml *first = xml_child(entries, are_folders ? "BlobPrefix" : "Blob");
    for (const xml *entry = first; entry; entry = xml_next(entry)) {
        listed_entry listed = {
            .whole_key = xml_text(entry, "Name"), .is_folder = are_folders, .is_first = entry == first};
        if (!are_folders)
            TRY(azure_read_details(entry, &listed.size, &listed.modified));
        TRY(lister_take(l, listed));
    }
    return NULL;
}

static err *take_page(cloud_lister *l)
{
    AUTO_CLOUD_CALL cloud_call call = cloud_call_new(l->cloud, "GET", NULL);
    size_t size = lister_page_size(l, AZURE_PAGE_SIZE) + (l->query->start_after != NULL);
    TRY(azure_ask_page(&call, l->query, l->cursor.token, size, false));
    TRY(take_entries(l, xml_child(call.document, "Blobs"), false));
    TRY(take_entries(l, xml_child(call.document, "Blobs"), true));
    const char *marker = xml_text(call.document, "NextMarker");
    return lister_end_page(l, text_equal(marker, ""), marker);
}

err *azure_list(store *s, const store_query *query, store_listing *out)
{
    return cloud_list(s, query, out, take_page);
}
