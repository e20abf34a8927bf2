#include "upkeep/versions/stolen_key.h"

#include "archive/policy.h"
#include "base/text.h"
#include "upkeep/versions/probe.h"

#define LOCK_ADVICE "for protection that no key can lift, use Object Lock in compliance mode"

static void conclude(theft_verdict *out, bucket_answer survives, const char *finding, const char *advice)
{
    *out = (theft_verdict){.survives = survives, .finding = str_copy(finding), .advice = advice};
}

static void judge_no_versions(theft_verdict *out)
{
    conclude(out, BUCKET_NO, "the bucket keeps no versions, so the archive would not survive a stolen key",
             "turn on the bucket's versioning; " LOCK_ADVICE);
}

static void judge_lock(double seconds, bool is_compliance, theft_verdict *out)
{
    out->survives = BUCKET_YES;
    out->finding = str_format(
        "each object survives a stolen key for %s from its writing%s", format_duration(seconds).text,
        is_compliance ? ", under a compliance lock" : ", unless that key may bypass governance locks");
}

static void judge_lasting_versions(const store_protection *bucket, bucket_answer may_remove,
                                   theft_verdict *out)
{
    AUTO_FREE char *limit = bucket->ends_versions == BUCKET_YES
                                ? str_format(" for %s", format_duration(bucket->versions_last).text)
                                : str_copy("");
    out->advice = LOCK_ADVICE;
    out->survives = may_remove == BUCKET_NO ? BUCKET_YES : BUCKET_UNKNOWN;
    out->finding =
        str_format("the bucket keeps versions, which survive a stolen key%s, unless it may %schange "
                   "the bucket's settings",
                   limit, may_remove == BUCKET_NO ? "" : "remove them or ");
}

static err *judge_versions(store *s, const store_protection *bucket, theft_verdict *out)
{
    version_trial trial;
    TRY(versions_try(s, &trial));
    if (trial.keeps_versions == BUCKET_NO)
        judge_no_versions(out);
    else if (trial.keeps_versions == BUCKET_UNKNOWN && bucket->keeps_versions == BUCKET_UNKNOWN)
        conclude(out, BUCKET_UNKNOWN, "this key may not read whether the bucket keeps versions",
                 "allow it to read the bucket's versioning, lock and lifecycle rules");
    else if (trial.may_remove == BUCKET_YES)
        conclude(out, BUCKET_NO,
                 "the bucket keeps versions, which undoes a mistake; but this key may remove them, so the "
                 "archive would not survive its theft",
                 store_abilities_of(s)->has_locks ? LOCK_ADVICE
                                                  : "use credentials that may not remove versions");
    else if (bucket->goes_whole)
        conclude(
            out, BUCKET_UNKNOWN,
            "the container keeps versions, but they go with it, and the usual role for writing may delete it",
            "use a role that may not delete containers, or turn on soft delete for containers");
    else if (bucket->ends_versions == BUCKET_YES && bucket->versions_last == 0)
        conclude(out, BUCKET_NO,
                 "the bucket keeps versions, but a lifecycle rule may remove them as soon as they are old",
                 "let that rule count the days since a version became noncurrent");
    else
        judge_lasting_versions(bucket, trial.may_remove, out);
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
    if (bucket.keeps_versions == BUCKET_NO)
        judge_no_versions(out);
    else if (rules.locked_seconds > 0 && store_abilities_of(s)->has_locks && bucket.can_lock != BUCKET_NO)
        judge_lock(rules.locked_seconds, rules.is_compliance, out);
    else if (bucket.default_lock > 0)
        judge_lock(bucket.default_lock, bucket.default_is_compliance, out);
    else
        return judge_versions(s, &bucket, out);
    return NULL;
}
