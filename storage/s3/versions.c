/* What a versioned bucket remembers of objects that were overwritten or deleted. */
#include <string.h>

#include "base/text.h"
#include "base/units.h"
#include "storage/s3/create.h"

/* Of 1,000 versions each. */
#define MAX_PAGES 100000
#define LARGEST_COPY (5 * GIB)

typedef struct {
    s3_bucket *bucket;
    const store_query *query;
    store_versions *out;
    char *key_marker, *version_marker; /* where the next page starts, or NULL */
} version_lister;

static err *take_version(const version_lister *l, const xml *entry, bool encoded)
{
    AUTO_FREE char *whole = str_copy(xml_text(entry, "Key"));
    const char *modified = xml_text(entry, "LastModified");
    if (!whole || (encoded && !url_decode(whole)) || !text_starts_with(whole, l->bucket->cloud.prefix))
        return err_new(ERR_SYSTEM, "an entry has no readable key");
    const char *key = whole + strlen(l->bucket->cloud.prefix);
    if (!text_starts_with(key, l->query->prefix) ||
        (l->query->start_after && strcmp(key, l->query->start_after) <= 0))
        return NULL;
    const char *id = xml_text(entry, "VersionId"), *size = xml_text(entry, "Size");
    store_version version = {.is_deletion = text_equal(entry->name, "DeleteMarker"),
                             .is_current = text_equal(xml_text(entry, "IsLatest"), "true")};
    TRY(err_as(ERR_SYSTEM, parse_instant(modified ? modified : "", &version.modified)));
    if (!version.is_deletion)
        TRY(err_as(ERR_SYSTEM, parse_number(size ? size : "", &version.size)));
    version.key = str_copy(key);
    /* What was written before versioning was turned on has this id. */
    version.id = str_copy(id && *id ? id : "null");
    VEC_PUSH(l->out, version);
    return NULL;
}

static void build_query(const version_lister *l, buf *out)
{
    AUTO_FREE char *prefix = str_format("%s%s", l->bucket->cloud.prefix, l->query->prefix);
    url_add_parameter(out, "encoding-type", "url");
    if (l->key_marker)
        url_add_parameter(out, "key-marker", l->key_marker);
    url_add_parameter(out, "prefix", prefix);
    if (l->version_marker && *l->version_marker)
        url_add_parameter(out, "version-id-marker", l->version_marker);
    url_add_parameter(out, "versions", "");
}

static err *take_page(version_lister *l, bool *more)
{
    AUTO_BUF buf query = {0};
    build_query(l, &query);
    AUTO_CLOUD_CALL cloud_call call = s3_call_new(l->bucket, "GET", NULL);
    call.query = query.data;
    call.result = "ListVersionsResult";
    *more = false;
    err *e = cloud_run(&call);
    const xml *page = call.document;
    /* A store that does not know the request may answer with a plain listing. */
    if (e && (call_may_be_unsupported(&call) || cloud_refused_with(&call, 405, NULL) ||
              (page && text_equal(page->name, "ListBucketResult")))) {
        err_free(e);
        return NULL;
    }
    TRY(e);
    bool encoded = text_equal(xml_text(page, "EncodingType"), "url");
    for (const xml *entry = page->first_child; entry; entry = entry->next)
        if (text_equal(entry->name, "Version") || text_equal(entry->name, "DeleteMarker"))
            TRY(take_version(l, entry, encoded));

    *more = text_equal(xml_text(page, "IsTruncated"), "true");
    str_replace(&l->key_marker, str_copy(xml_text(page, "NextKeyMarker")));
    str_replace(&l->version_marker, str_copy(xml_text(page, "NextVersionIdMarker")));
    if (*more && (!l->key_marker || !*l->key_marker || (encoded && !url_decode(l->key_marker))))
        return err_new(ERR_SYSTEM, "the store neither ends the listing nor says how to continue");
    return NULL;
}

static err *list_versions(store *s, const store_query *query, store_versions *out)
{
    version_lister l = {(s3_bucket *)s, query, out};
    l.key_marker = query->start_after ? str_format("%s%s", l.bucket->cloud.prefix, query->start_after) : NULL;
    err *e = NULL;
    bool more = true;
    for (int pages = 0; more && !e; pages++)
        e = pages < MAX_PAGES ? take_page(&l, &more) : err_new(ERR_SYSTEM, "the listing does not end");
    free(l.key_marker);
    free(l.version_marker);
    return e;
}

static char *version_query(const char *id)
{
    buf query = {0};
    url_add_parameter(&query, "versionId", id);
    return buf_take(&query);
}

static err *read_version(store *s, const char *key, const char *id, uint64_t offset, uint64_t length,
                         sink out, uint64_t *object_size)
{
    AUTO_FREE char *query = version_query(id);
    return s3_read_with_query(s, key, query, offset, length, out, object_size);
}

static err *revive(store *s, const store_version *version)
{
    if (version->size > LARGEST_COPY)
        return err_new(ERR_INVALID, "it is too large to copy");
    AUTO_FREE char *query = version_query(version->id);
    return s3_copy_with_query(s, version->key, query, version->key);
}

static err *remove_version(store *s, const store_version *version)
{
    AUTO_FREE char *query = version_query(version->id);
    AUTO_CLOUD_CALL cloud_call call = s3_call_new((s3_bucket *)s, "DELETE", version->key);
    call.query = query;
    err *e = cloud_run(&call);
    /* MinIO refuses a locked version with 400, where AWS says 403. */
    if (cloud_refused_with(&call, 400, "InvalidRequest"))
        return err_as(ERR_DENIED, e);
    return err_ignore_if(
        cloud_refused_with(&call, 404, "NoSuchKey") || cloud_refused_with(&call, 404, "NoSuchVersion"), e);
}

static bool has_met_deleted(const store *s)
{
    return ((const s3_bucket *)s)->has_met_deleted;
}

const version_ops s3_version_ops = {
    .list = list_versions,
    .read = read_version,
    .revive = revive,
    .remove = remove_version,
    .read_protection = s3_read_protection,
    .has_met_deleted = has_met_deleted,
};
