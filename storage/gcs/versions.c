/*
 * What a bucket with Object Versioning remembers. A version is a generation. There are no delete markers, but
 * each generation says when it ceased to be current, and if no other began then, it was deleted. What only
 * soft delete keeps cannot be read, and is not listed.
 */
#include <string.h>

#include "base/text.h"
#include "storage/cloud/listing.h"
#include "storage/cloud/read.h"
#include "storage/gcs/bucket.h"

#define SECONDS_PER_DAY 86400.0
/* The two times of one overwrite need not be equal. */
#define OVERWRITE_GAP (MICROS_PER_SECOND / 10)

typedef struct {
    store_version version;
    uint64_t number;
    instant ended; /* 0 while it is current */
} generation;
typedef VEC(generation) generations;

static err *take_generation(const cloud_store *cloud, const store_query *query, const json_t *item,
                            generations *out)
{
    const char *key = NULL, *ended = json_member_text(item, "timeDeleted");
    generation g = {0};
    TRY(listing_key_of(cloud, query, json_member_text(item, "name"), &key));
    TRY(gcs_read_details(item, &g.version.size, &g.version.modified));
    if (!gcs_member_number(item, "generation", &g.number) ||
        (ended && !err_succeeded(parse_instant(ended, &g.ended))))
        return listing_incomplete("an entry has no readable generation");
    if (!listing_wants(query, key) || gcs_is_hidden(query, key))
        return NULL;
    g.version.is_current = g.ended <= 0;
    g.version.key = str_copy(key);
    g.version.id = str_format("%ju", (uintmax_t)g.number);
    VEC_PUSH(out, g);
    return NULL;
}

static err *take_page(cloud_store *cloud, const store_query *query, page_cursor *cursor, generations *out,
                      bool *has_ended)
{
    AUTO_CLOUD_CALL cloud_call call = cloud_call_new(cloud, "GET", NULL);
    TRY(gcs_ask_page(&call, query, cursor->token, GCS_PAGE_SIZE, true));
    const json_t *items = json_object_get(call.json, "items");
    for (size_t i = 0; i < json_array_size(items); i++)
        TRY(take_generation(cloud, query, json_array_get(items, i), out));
    const char *token = json_member_text(call.json, "nextPageToken");
    *has_ended = !token || !*token;
    return *has_ended ? NULL : page_cursor_advance(cursor, token, json_array_size(items) == 0);
}

static int by_key_with_newest_first(const void *a, const void *b)
{
    const generation *left = a, *right = b;
    int by_key = strcmp(left->version.key, right->version.key);
    int by_time = COMPARE(right->version.modified, left->version.modified);
    return by_key ? by_key : by_time ? by_time : COMPARE(right->number, left->number);
}

static err *list_versions(store *s, const store_query *query, store_versions *out)
{
    generations all = {0};
    page_cursor cursor = {0};
    err *e = NULL;
    for (bool has_ended = false; !has_ended && !e;)
        e = take_page((cloud_store *)s, query, &cursor, &all, &has_ended);
    VEC_SORT(&all, by_key_with_newest_first);
    VEC_EACH (g, &all) {
        bool is_newest = g == all.items || !text_equal(g[-1].version.key, g->version.key);
        if (!g->version.is_current && (is_newest || g[-1].version.modified - g->ended > OVERWRITE_GAP))
            VEC_PUSH(out, (store_version){.key = str_copy(g->version.key),
                                          .modified = g->ended,
                                          .is_deletion = true,
                                          .is_current = is_newest});
        VEC_PUSH(out, g->version);
    }
    VEC_FREE(&all);
    free(cursor.token);
    return e;
}

static err *read_version(store *s, const char *key, const char *id, uint64_t offset, uint64_t length,
                         sink out, uint64_t *object_size)
{
    AUTO_FREE char *query = str_format("alt=media&generation=%s", id);
    AUTO_CLOUD_CALL cloud_call call = cloud_call_new((cloud_store *)s, "GET", key);
    call.query = query;
    return cloud_read(&call, offset, length, out, object_size);
}

static err *revive(store *s, const store_version *version)
{
    return gcs_copy_version(s, version->key, version->id, version->key);
}

static err *remove_version(store *s, const store_version *version)
{
    AUTO_FREE char *query = str_format("generation=%s", version->id);
    AUTO_CLOUD_CALL cloud_call call = cloud_call_new((cloud_store *)s, "DELETE", version->key);
    call.query = query;
    err *e = cloud_run(&call);
    return err_ignore_if(cloud_refused_with(&call, 404, NULL), e);
}

static bool concerns_prefix(const json_t *condition, const char *prefix)
{
    const json_t *starts = json_object_get(condition, "matchesPrefix");
    for (size_t i = 0; i < json_array_size(starts); i++) {
        const char *start = json_string_value(json_array_get(starts, i));
        if (start && (text_starts_with(prefix, start) || text_starts_with(start, prefix)) &&
            !strstr(start, GCS_PIECES_FOLDER))
            return true;
    }
    return json_array_size(starts) == 0;
}

/* An age counts from the write and not from the deletion, so it promises no time at all. */
static void read_lifecycle(const json_t *rules, const char *prefix, store_protection *out)
{
    out->ends_versions = BUCKET_NO;
    for (size_t i = 0; i < json_array_size(rules); i++) {
        const json_t *rule = json_array_get(rules, i), *condition = json_object_get(rule, "condition");
        if (!text_equal(json_member_text(json_object_get(rule, "action"), "type"), "Delete") ||
            json_is_true(json_object_get(condition, "isLive")) || !concerns_prefix(condition, prefix))
            continue;
        double seconds =
            json_number_value(json_object_get(condition, "daysSinceNoncurrentTime")) * SECONDS_PER_DAY;
        out->versions_last = out->ends_versions == BUCKET_YES ? MIN(out->versions_last, seconds) : seconds;
        out->ends_versions = BUCKET_YES;
    }
}

static err *read_protection(store *s, store_protection *out)
{
    cloud_store *cloud = (cloud_store *)s;
    AUTO_FREE char *path = str_format("/storage/v1/b/%s", cloud->name);
    AUTO_CLOUD_CALL cloud_call call = cloud_call_new(cloud, "GET", NULL);
    call.path = path;
    call.result = "storage#bucket";
    err *e = cloud_run(&call);
    if (e)
        return err_ignore(ERR_DENIED, e);
    const json_t *retention = json_object_get(call.json, "retentionPolicy");
    uint64_t seconds = 0;
    out->keeps_versions = json_is_true(json_object_get(json_object_get(call.json, "versioning"), "enabled"))
                              ? BUCKET_YES
                              : BUCKET_NO;
    out->can_lock = gcs_member_number(retention, "retentionPeriod", &seconds) ? BUCKET_YES : BUCKET_NO;
    out->default_lock = (double)seconds;
    out->default_is_compliance = json_is_true(json_object_get(retention, "isLocked"));
    read_lifecycle(json_object_get(json_object_get(call.json, "lifecycle"), "rule"), cloud->prefix, out);
    return NULL;
}

const version_ops gcs_version_ops = {
    .list = list_versions,
    .read = read_version,
    .revive = revive,
    .remove = remove_version,
    .read_protection = read_protection,
};
