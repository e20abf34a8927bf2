/* What a versioned bucket remembers of the keys that were deleted. */
#include <string.h>

#include "base/text.h"
#include "storage/s3/call.h"

/* Of 1,000 versions each. */
#define MAX_PAGES 10000

typedef struct {
    s3_bucket *bucket;
    const store_query *query;
    store_listing *out;
    char *key_marker, *version_marker; /* where the next page starts, or NULL */
} version_lister;

static err *take_marker(const version_lister *l, const xml *entry, bool encoded)
{
    AUTO_FREE char *whole = str_copy(xml_text(entry, "Key"));
    const char *modified = xml_text(entry, "LastModified");
    if (!whole || (encoded && !url_decode(whole)) || !text_starts_with(whole, l->bucket->prefix))
        return err_new(ERR_SYSTEM, "an entry has no readable key");
    const char *key = whole + strlen(l->bucket->prefix);
    if (!text_equal(xml_text(entry, "IsLatest"), "true") || !text_starts_with(key, l->query->prefix) ||
        (l->query->start_after && strcmp(key, l->query->start_after) <= 0))
        return NULL;
    store_object object = {0};
    TRY(err_as(ERR_SYSTEM, parse_instant(modified ? modified : "", &object.modified)));
    object.key = str_copy(key);
    VEC_PUSH(l->out, object);
    return NULL;
}

static void build_query(const version_lister *l, buf *out)
{
    AUTO_FREE char *prefix = str_format("%s%s", l->bucket->prefix, l->query->prefix);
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
    AUTO_CALL s3_call call = call_new(l->bucket, "GET", NULL);
    call.query = query.data;
    call.result = "ListVersionsResult";
    *more = false;
    err *e = call_run(&call);
    const xml *page = call.document;
    /* A store that does not know the request may answer with a plain listing. */
    if (e && (call_may_be_unsupported(&call) || call_refused_with(&call, 405, NULL) ||
              (page && text_equal(page->name, "ListBucketResult")))) {
        err_free(e);
        return NULL;
    }
    TRY(e);
    bool encoded = text_equal(xml_text(page, "EncodingType"), "url");
    for (const xml *entry = xml_child(page, "DeleteMarker"); entry; entry = xml_next(entry))
        TRY(take_marker(l, entry, encoded));

    *more = text_equal(xml_text(page, "IsTruncated"), "true");
    str_replace(&l->key_marker, str_copy(xml_text(page, "NextKeyMarker")));
    str_replace(&l->version_marker, str_copy(xml_text(page, "NextVersionIdMarker")));
    if (*more && (!l->key_marker || !*l->key_marker || (encoded && !url_decode(l->key_marker))))
        return err_new(ERR_SYSTEM, "the store neither ends the listing nor says how to continue");
    return NULL;
}

err *s3_list_deleted(store *s, const store_query *query, store_listing *out)
{
    version_lister l = {(s3_bucket *)s, query, out};
    l.key_marker = query->start_after ? str_format("%s%s", l.bucket->prefix, query->start_after) : NULL;
    err *e = NULL;
    bool more = true;
    for (int pages = 0; more && !e; pages++)
        e = pages < MAX_PAGES ? take_page(&l, &more) : err_new(ERR_SYSTEM, "the listing does not end");
    free(l.key_marker);
    free(l.version_marker);
    return e;
}

bool s3_has_met_deleted(const store *s)
{
    return ((const s3_bucket *)s)->has_met_deleted;
}
