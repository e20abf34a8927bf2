#include "upkeep/retention/rules.h"

#include "base/text.h"
#include "upkeep/versions/freeing.h"

static err *parse_rule(const policy_in_force *policy, policy_entry entry, double *seconds)
{
    if (!policy->text[entry])
        return NULL;
    return err_wrap(parse_period(policy->text[entry], seconds), "%s%s",
                    policy->source[entry] == POLICY_FROM_HOST ? "--" : "the policy's ",
                    policy_entry_name(entry));
}

static err *refuse_unknown_rules(const json_t *record)
{
    const char *name = NULL;
    json_t *value = NULL;
    policy_entry known;
    json_object_foreach (policy_entries_of(record), name, value)
        if (text_starts_with(name, RETENTION_RULE_PREFIX) && !policy_entry_named(name, &known))
            return err_hint(
                err_new(ERR_INVALID, "the archive's policy has the rule %s, which this wal-c lacks", name),
                "upgrade wal-c, or remove the rule with `wal-c policy --unset`");
    return NULL;
}

err *retention_rules_parse(const policy_in_force *policy, retention_policy *out)
{
    *out = (retention_policy){0};
    TRY(refuse_unknown_rules(policy->record));
    TRY(freeing_delay_parse(policy, &(double){0}));
    TRY(policy_number(policy, POLICY_KEEP_FULL, &out->full));
    TRY(policy_number(policy, POLICY_KEEP_DAILY, &out->daily));
    TRY(policy_number(policy, POLICY_KEEP_WEEKLY, &out->weekly));
    TRY(policy_number(policy, POLICY_KEEP_MONTHLY, &out->monthly));
    TRY(policy_number(policy, POLICY_KEEP_YEARLY, &out->yearly));
    TRY(parse_rule(policy, POLICY_KEEP_WINDOW, &out->window));
    return parse_rule(policy, POLICY_KEEP_WAL, &out->wal);
}

err *retention_rules_load(archive *a, retention_policy *out)
{
    /* A mistake in a flag is reported before the store is asked anything. */
    AUTO_POLICY policy_in_force of_host = policy_resolve(&archive_settings(a)->policy, NULL);
    TRY(retention_rules_parse(&of_host, out));
    AUTO_POLICY policy_in_force policy = {0};
    TRY(err_wrap(archive_policy_afresh(a, &policy), "nothing is deleted"));
    return retention_rules_parse(&policy, out);
}

err *retention_rules_require(const retention_policy *rules)
{
    if (!policy_is_empty(rules))
        return NULL;
    return err_hint(err_new(ERR_INVALID, "no policy says what to keep"),
                    "give --keep-full 2 or --keep-window 14d, say, or store such a rule with `wal-c policy`");
}
