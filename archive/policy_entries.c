/*
 * Decides between the archive's value and the host's.
 *
 * The host's own value wins. That alone would not protect an expiry host from a stolen node key, which could
 * add a rule that the host does not name. So beside a host's own retention rules, the archive's count only
 * where they keep more. Backups stay if any rule wants them, so a further rule for backups is harmless unless
 * the host had none and so kept them all. `keep-wal` only ever takes WAL away.
 *
 * For the same reason a fallback rule for backups goes on counting beside the archive's other rules for them.
 * Whoever adds a rule to the archive means to keep more, and may know nothing of that host's fallback.
 */
#include "archive/policy_entries.h"

#include <limits.h>
#include <string.h>

#include "base/text.h"
#include "base/units.h"

static const char *const names[POLICY_ENTRY_COUNT] = {
    [POLICY_KEEP_FULL] = "keep-full",
    [POLICY_KEEP_WINDOW] = "keep-window",
    [POLICY_KEEP_DAILY] = "keep-daily",
    [POLICY_KEEP_WEEKLY] = "keep-weekly",
    [POLICY_KEEP_MONTHLY] = "keep-monthly",
    [POLICY_KEEP_YEARLY] = "keep-yearly",
    [POLICY_KEEP_WAL] = "keep-wal",
    [POLICY_FREE_DELETED_AFTER] = "free-deleted-after",
    [POLICY_LOCK_PERIOD] = "s3-retention-period",
    [POLICY_LOCK_MODE] = "s3-retention-mode",
    [POLICY_STORAGE_CLASS] = "s3-storage-class",
    [POLICY_SSE] = "s3-sse",
    [POLICY_SSE_KMS_KEY] = "s3-sse-kms-key",
    [POLICY_COMPRESSION] = "compression",
    [POLICY_COMPRESSION_LEVEL] = "compression-level",
    [POLICY_DELTA_MAX_STEPS] = "delta-max-steps",
    [POLICY_DELTA_ORIGIN] = "delta-origin",
    [POLICY_MIRRORS] = "mirrors",
    [POLICY_MIRROR_ADDRESSES] = "mirror-addresses",
};

const char *policy_entry_name(policy_entry entry)
{
    return names[entry];
}

bool policy_entry_named(const char *name, policy_entry *out)
{
    EACH_POLICY_ENTRY (entry) {
        if (text_equal(names[entry], name)) {
            *out = entry;
            return true;
        }
    }
    return false;
}

static bool is_retention_rule(policy_entry entry)
{
    return text_starts_with(names[entry], RETENTION_RULE_PREFIX);
}

static bool is_rule_for_backups(policy_entry entry)
{
    return is_retention_rule(entry) && entry != POLICY_KEEP_WAL;
}

static bool is_about_sse(policy_entry entry)
{
    return entry == POLICY_SSE || entry == POLICY_SSE_KMS_KEY;
}

bool policy_entry_is_about_mirrors(policy_entry entry)
{
    return entry == POLICY_MIRRORS || entry == POLICY_MIRROR_ADDRESSES;
}

bool policy_entries_belong_together(policy_entry a, policy_entry b)
{
    return a == b || (is_retention_rule(a) && is_retention_rule(b)) || (is_about_sse(a) && is_about_sse(b));
}

json_t *policy_entries_of(const json_t *record)
{
    return json_object_get(record, "entries");
}

const char *policy_stored_text(const json_t *record, policy_entry entry)
{
    const json_t *value = json_object_get(policy_entries_of(record), names[entry]);
    /* No entry accepts this, so a value that cannot be read is never taken for an absent one. */
    return value && !json_is_string(value) ? "(not text)" : json_string_value(value);
}

bool policy_has_a_say(const json_t *record, policy_entry matter)
{
    EACH_POLICY_ENTRY (entry)
        if (policy_entries_belong_together(entry, matter) && policy_stored_text(record, entry))
            return true;
    return false;
}

/* A value that is not understood counts as on, and is refused by whoever parses it. */
static bool rule_is_on(const char *text)
{
    double seconds = 0;
    if (!text || !text[strspn(text, "0")])
        return false;
    return !err_succeeded(parse_period(text, &seconds)) || seconds > 0;
}

static bool host_limits_backups(const host_policy *host)
{
    EACH_POLICY_ENTRY (entry)
        if (is_rule_for_backups(entry) && rule_is_on(host->own[entry]))
            return true;
    return false;
}

bool policy_outranks_fallback(const json_t *record, policy_entry matter)
{
    /* Otherwise a mirror that was taken out of the policy would come back. */
    if (policy_entry_is_about_mirrors(matter))
        return record != NULL;
    EACH_POLICY_ENTRY (entry)
        if (is_rule_for_backups(matter) && is_rule_for_backups(entry) &&
            rule_is_on(policy_stored_text(record, entry)))
            return policy_stored_text(record, matter) != NULL;
    return policy_has_a_say(record, matter);
}

/* Whether the host's own settings shut out another source's value, though they do not name this entry. */
static bool is_shut_out(const host_policy *host, policy_entry entry, const char *sse)
{
    if (entry == POLICY_KEEP_WAL)
        return host_limits_backups(host);
    if (is_retention_rule(entry))
        return rule_is_on(host->own[POLICY_KEEP_WAL]) && !host_limits_backups(host);
    return entry == POLICY_SSE_KMS_KEY && host->own[POLICY_SSE] && !text_equal(host->own[POLICY_SSE], sse);
}

policy_in_force policy_resolve(const host_policy *host, json_t *record)
{
    policy_in_force policy = {record};
    EACH_POLICY_ENTRY (entry) {
        bool is_stored = policy_outranks_fallback(record, entry);
        const char *other = is_stored ? policy_stored_text(record, entry) : host->fallback[entry];
        const char *sse = is_stored ? policy_stored_text(record, POLICY_SSE) : host->fallback[POLICY_SSE];
        if (host->own[entry]) {
            policy.text[entry] = host->own[entry];
            policy.source[entry] = POLICY_FROM_HOST;
        } else if (other && !is_shut_out(host, entry, sse)) {
            policy.text[entry] = other;
            policy.source[entry] = is_stored ? POLICY_FROM_ARCHIVE : POLICY_FROM_FALLBACK;
        }
    }
    return policy;
}

void policy_in_force_free(policy_in_force *policy)
{
    json_decref(policy->record);
    *policy = (policy_in_force){0};
}

err *policy_number(const policy_in_force *policy, policy_entry entry, unsigned *out)
{
    uint64_t number = *out;
    if (policy->text[entry])
        TRY(err_wrap(parse_number(policy->text[entry], &number), "the policy's %s", names[entry]));
    *out = (unsigned)MIN(number, UINT_MAX);
    return NULL;
}

void policy_configure_store(const policy_in_force *policy, s3_config *config)
{
    const char **fields[POLICY_ENTRY_COUNT] = {[POLICY_LOCK_PERIOD] = &config->retention_period,
                                               [POLICY_LOCK_MODE] = &config->retention_mode,
                                               [POLICY_STORAGE_CLASS] = &config->storage_class};
    /* A customer's key decides the encryption, and is in no policy. */
    if (!config->sse_customer_key && policy->text[POLICY_SSE]) {
        config->sse = policy->text[POLICY_SSE];
        config->sse_kms_key = policy->text[POLICY_SSE_KMS_KEY];
    }
    EACH_POLICY_ENTRY (entry)
        if (fields[entry] && policy->text[entry])
            *fields[entry] = policy->text[entry];
}
