/* Reads the bucket's versioning, Object Lock and lifecycle rules. */
#include "base/text.h"
#include "base/units.h"
#include "storage/s3/call.h"

#define DAY_SECONDS 86400.0

/* Leaves `answer` unknown if the credentials may not ask. A store that lacks the setting has it turned off.
 */
static err *ask(cloud_call *call, const char *query, const char *result, bucket_answer *answer)
{
    call->query = query;
    call->result = result;
    err *e = cloud_run(call);
    if (!e) {
        *answer = BUCKET_YES;
        return NULL;
    }
    bool is_unset = cloud_refused_with(call, 404, NULL) && !text_equal(call->code, "NoSuchBucket");
    bool is_lacking = call_may_be_unsupported(call) || cloud_refused_with(call, 405, NULL) ||
                      (call->document && text_equal(call->document->name, "ListBucketResult"));
    if (is_unset || is_lacking)
        *answer = BUCKET_NO;
    return err_ignore_if(is_unset || is_lacking || cloud_refused_with(call, 403, NULL), e);
}

static double days_in(const xml *parent, const char *name)
{
    uint64_t days = 0;
    const char *text = xml_text(parent, name);
    err_free(text ? parse_number(text, &days) : NULL);
    return (double)days;
}

static err *read_versioning(s3_bucket *bucket, store_protection *out)
{
    AUTO_CLOUD_CALL cloud_call call = s3_call_new(bucket, "GET", NULL);
    TRY(ask(&call, "versioning=", "VersioningConfiguration", &out->keeps_versions));
    if (out->keeps_versions == BUCKET_YES && !text_equal(xml_text(call.document, "Status"), "Enabled"))
        out->keeps_versions = BUCKET_NO;
    return NULL;
}

static err *read_lock(s3_bucket *bucket, store_protection *out)
{
    AUTO_CLOUD_CALL cloud_call call = s3_call_new(bucket, "GET", NULL);
    TRY(ask(&call, "object-lock=", "ObjectLockConfiguration", &out->can_lock));
    if (out->can_lock != BUCKET_YES)
        return NULL;
    if (!text_equal(xml_text(call.document, "ObjectLockEnabled"), "Enabled"))
        out->can_lock = BUCKET_NO;
    const xml *retention = xml_child(xml_child(call.document, "Rule"), "DefaultRetention");
    out->default_lock = DAY_SECONDS * (days_in(retention, "Days") + 365 * days_in(retention, "Years"));
    out->default_is_compliance = text_equal(xml_text(retention, "Mode"), s3_lock_mode(true));
    return NULL;
}

/* A rule for a folder inside the archive counts too. */
static bool rule_applies(const s3_bucket *bucket, const xml *rule)
{
    const xml *filter = xml_child(rule, "Filter"), *both = xml_child(filter, "And");
    const char *prefix = xml_text(both ? both : filter ? filter : rule, "Prefix");
    return text_equal(xml_text(rule, "Status"), "Enabled") &&
           (!prefix || text_starts_with(bucket->cloud.prefix, prefix) ||
            text_starts_with(prefix, bucket->cloud.prefix));
}

static err *read_lifecycle(s3_bucket *bucket, store_protection *out)
{
    AUTO_CLOUD_CALL cloud_call call = s3_call_new(bucket, "GET", NULL);
    TRY(ask(&call, "lifecycle=", "LifecycleConfiguration", &out->ends_versions));
    if (out->ends_versions != BUCKET_YES)
        return NULL;
    out->ends_versions = BUCKET_NO;
    for (const xml *rule = xml_child(call.document, "Rule"); rule; rule = xml_next(rule)) {
        const xml *ending = xml_child(rule, "NoncurrentVersionExpiration");
        if (!ending || !rule_applies(bucket, rule))
            continue;
        double seconds = DAY_SECONDS * days_in(ending, "NoncurrentDays");
        out->versions_last = out->ends_versions == BUCKET_YES ? MIN(out->versions_last, seconds) : seconds;
        out->ends_versions = BUCKET_YES;
    }
    return NULL;
}

err *s3_read_protection(store *s, store_protection *out)
{
    TRY(read_versioning((s3_bucket *)s, out));
    if (out->keeps_versions == BUCKET_NO) {
        out->can_lock = out->ends_versions = BUCKET_NO;
        return NULL;
    }
    TRY(read_lock((s3_bucket *)s, out));
    return read_lifecycle((s3_bucket *)s, out);
}
