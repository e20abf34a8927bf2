/*
 * What an account with blob versioning remembers.
 *
 * A version's ID is the time of its write. A deletion leaves no marker and no time, only a name that has
 * versions and no current one. A blob that was written without versioning has no ID; it is known here by its
 * Last-Modified, which a request then takes as a condition.
 */
#include <ctype.h>
#include <string.h>

#include "base/text.h"
#include "storage/azure/container.h"
#include "storage/cloud/listing.h"

#define SAMPLE_SIZE 200

static bool is_real_id(const char *id)
{
    return isdigit((unsigned char)*id);
}

static err *take_version(const cloud_store *cloud, const store_query *query, const xml *blob,
                         store_versions *out)
{
    const char *key = NULL, *id = xml_text(blob, "VersionId");
    TRY(listing_key_of(cloud, query, xml_text(blob, "Name"), &key));
    store_version version = {.is_current = !id || text_equal(xml_text(blob, "IsCurrentVersion"), "true")};
    TRY(azure_read_details(blob, &version.size, &version.modified));
    if (id && !err_succeeded(parse_instant(id, &version.modified)))
        return listing_incomplete("a version's ID is no time");
    if (!listing_wants(query, key))
        return NULL;
    version.key = str_copy(key);
    version.id = str_copy(id ? id : xml_text(xml_child(blob, "Properties"), "Last-Modified"));
    VEC_PUSH(out, version);
    return NULL;
}

static err *take_page(cloud_store *cloud, const store_query *query, page_cursor *cursor, store_versions *out,
                      bool *has_ended)
{
    AUTO_CLOUD_CALL cloud_call call = cloud_call_new(cloud, "GET", NULL);
    TRY(azure_ask_page(&call, query, cursor->token, AZURE_PAGE_SIZE, true));
    const xml *first = xml_child(xml_child(call.document, "Blobs"), "Blob");
    for (const xml *blob = first; blob; blob = xml_next(blob))
        TRY(take_version(cloud, query, blob, out));
    const char *marker = xml_text(call.document, "NextMarker");
    *has_ended = text_equal(marker, "");
    return *has_ended ? NULL : page_cursor_advance(cursor, marker, !first);
}

static int by_key_with_current_first(const void *a, const void *b)
{
    const store_version *left = a, *right = b;
    int by_key = strcmp(left->key, right->key), by_id = strcmp(right->id, left->id);
    return by_key                                  ? by_key
           : left->is_current != right->is_current ? right->is_current - left->is_current
                                                   : by_id;
}

static err *list_versions(store *s, const store_query *query, store_versions *out)
{
    page_cursor cursor = {0};
    err *e = NULL;
    for (bool has_ended = false; !has_ended && !e;)
        e = take_page((cloud_store *)s, query, &cursor, out, &has_ended);
    free(cursor.token);
    TRY(e);
    VEC_SORT(out, by_key_with_current_first);
    for (size_t i = 0, count = out->count; i < count; i++) {
        const char *key = out->items[i].key;
        if (!out->items[i].is_current && (i == 0 || !text_equal(key, out->items[i - 1].key)))
            VEC_PUSH(out, (store_version){.key = str_copy(key), .is_deletion = true, .is_current = true});
    }
    return NULL;
}

/* `query` must outlive the call. */
static cloud_call version_call(store *s, const char *method, const char *key, const char *id, buf *query)
{
    cloud_call call = cloud_call_new((cloud_store *)s, method, key);
    if (is_real_id(id))
        url_add_parameter(query, "versionid", id);
    else
        cloud_set_header(&call, "if-unmodified-since", id);
    call.query = query->data;
    return call;
}

static err *read_version(store *s, const char *key, const char *id, uint64_t offset, uint64_t length,
                         sink out, uint64_t *object_size)
{
    AUTO_BUF buf query = {0};
    AUTO_CLOUD_CALL cloud_call call = version_call(s, "GET", key, id, &query);
    err *e = azure_download(&call, offset, length, out, object_size);
    return cloud_refused_with(&call, 412, NULL) ? err_as(ERR_CHANGED, e) : e;
}

static err *revive(store *s, const store_version *version)
{
    if (!is_real_id(version->id))
        return err_new(ERR_INVALID, "it has no version to copy");
    return azure_copy_version(s, version->key, version->id, version->key);
}

static err *remove_version(store *s, const store_version *version)
{
    AUTO_BUF buf query = {0};
    AUTO_CLOUD_CALL cloud_call call = version_call(s, "DELETE", version->key, version->id, &query);
    err *e = cloud_run(&call);
    /* The current version must first become an old one. */
    if (cloud_refused_with(&call, 403, "OperationNotAllowedOnRootBlob")) {
        err_free(e);
        TRY(store_remove_one(s, version->key));
        e = cloud_run(&call);
    }
    return err_ignore_if(
        cloud_refused_with(&call, 404, "BlobNotFound") || cloud_refused_with(&call, 412, NULL), e);
}

/* Only the management API has the account's settings, so versioning shows only in blobs that have versions.
 */
static err *read_protection(store *s, store_protection *out)
{
    AUTO_CLOUD_CALL cloud_call sample = cloud_call_new((cloud_store *)s, "GET", NULL);
    TRY(azure_ask_page(&sample, &(store_query){.prefix = ""}, NULL, SAMPLE_SIZE, true));
    for (const xml *blob = xml_child(xml_child(sample.document, "Blobs"), "Blob"); blob;
         blob = xml_next(blob))
        if (xml_child(blob, "IsCurrentVersion"))
            out->keeps_versions = BUCKET_YES;

    AUTO_CLOUD_CALL cloud_call call = cloud_call_new((cloud_store *)s, "GET", NULL);
    call.query = "restype=container";
    err *e = cloud_run(&call);
    const char *immutable =
        e ? NULL : http_header(&call.reply, "x-ms-immutable-storage-with-versioning-enabled");
    if (immutable)
        out->can_lock = text_equal(immutable, "true") ? BUCKET_YES : BUCKET_NO;
    out->goes_whole = out->can_lock != BUCKET_YES;
    return err_ignore(ERR_DENIED, e);
}

const version_ops azure_version_ops = {
    .list = list_versions,
    .read = read_version,
    .revive = revive,
    .remove = remove_version,
    .read_protection = read_protection,
};
