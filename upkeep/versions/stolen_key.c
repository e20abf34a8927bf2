#include "upkeep/versions/stolen_key.h"

#include <inttypes.h>

#include "archive/lease_record.h"
#include "archive/policy.h"
#include "base/hash.h"
#include "base/text.h"

#define LOCK_ADVICE "for protection that no key can lift, use Object Lock in compliance mode"

/* The probe lies among the leases, which wal-c never locks, so that only permissions decide. */
static err *may_remove_versions(store *s, bucket_answer *out)
{
    label key = label_of(LEASE_FOLDER "probe-%016" PRIx64, random64());
    AUTO_VERSIONS store_versions versions = {0};
    *out = BUCKET_UNKNOWN;
    TRY(store_create_unique(s, key.text, &(struct iovec){"\n", 1}, 1));
    err *e = store_remove_one(s, key.text);
    if (!e)
        e = store_list_versions(s, &(store_query){.prefix = key.text}, &versions);
    for (size_t i = versions.count; i-- > 0 && !e;) {
        e = store_remove_version(s, &versions.items[i]);
        *out = !e ? BUCKET_YES : err_is(e, ERR_DENIED) ? BUCKET_NO : BUCKET_UNKNOWN;
    }
    return e;
}

static void judge_lock(double seconds, bool is_compliance, theft_verdict *out)
{
    out->survives = BUCKET_YES;
    out->finding = str_format(
        "each object survives a stolen key for %s from its writing%s", format_duration(seconds).text,
        is_compliance ? ", under a compliance lock" : ", unless that key may bypass governance locks");
}

static err *judge_versions(store *s, const store_protection *bucket, theft_verdict *out)
{
    bucket_answer may_remove = BUCKET_UNKNOWN;
    TRY(err_ignore(ERR_DENIED, may_remove_versions(s, &may_remove)));
    out->advice = LOCK_ADVICE;
    if (may_remove == BUCKET_YES) {
        out->survives = BUCKET_NO;
        out->finding =
            str_copy("the bucket keeps versions, which undoes a mistake; but this key may remove them, "
                     "so the archive would not survive its theft");
        return NULL;
    }
    AUTO_FREE char *limit = bucket->ends_versions == BUCKET_YES
                                ? str_format(" for %s", format_duration(bucket->versions_last).text)
                                : str_copy("");
    out->survives = may_remove == BUCKET_NO ? BUCKET_YES : BUCKET_UNKNOWN;
    out->finding =
        str_format("the bucket keeps versions, which survive a stolen key%s, unless it may %schange "
                   "the bucket's settings",
                   limit, may_remove == BUCKET_NO ? "" : "remove them or ");
    return NULL;
}

err *judge_stolen_key(archive *a, theft_verdict *out)
{
    AUTO_OBJECT_RULES object_rules rules = {0};
    store_protection bucket;
    store *s = archive_store(a);
    *out = (theft_verdict){0};
    TRY(store_read_protection(s, &bucket));
    TRY(archive_object_rules(a, &rules));
    if (bucket.keeps_versions == BUCKET_NO) {
        out->survives = BUCKET_NO;
        out->finding =
            str_copy("the bucket keeps no versions, so the archive would not survive a stolen key");
        out->advice = "turn on the bucket's versioning; " LOCK_ADVICE;
    } else if (rules.locked_seconds > 0 && bucket.can_lock != BUCKET_NO) {
        judge_lock(rules.locked_seconds, rules.is_compliance, out);
    } else if (bucket.default_lock > 0) {
        judge_lock(bucket.default_lock, bucket.default_is_compliance, out);
    } else if (bucket.keeps_versions == BUCKET_YES) {
        return judge_versions(s, &bucket, out);
    } else {
        out->finding = str_copy("this key may not read whether the bucket keeps versions");
        out->advice = "allow it to read the bucket's versioning, lock and lifecycle rules";
    }
    return NULL;
}
