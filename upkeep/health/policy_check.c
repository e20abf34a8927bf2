#include "upkeep/health/policy_check.h"

#include "archive/wal_objects.h"
#include "base/text.h"

/*
 * A lock may end this much too early: the upload takes time, and a host's clock may differ from the store's.
 */
#define LOCK_SLACK_SECONDS 1000

err *policy_find_unstored(const policy_in_force *policy, const archive_config *config)
{
    AUTO_BUF buf flags = {0};
    AUTO_STRINGS strings names = {0};
    EACH_POLICY_ENTRY (entry) {
        if (!policy->text[entry] || policy_stored_text(policy->record, entry) ||
            !policy_can_hold(config, entry))
            continue;
        AUTO_FREE char *value = text_shell_word(policy->text[entry]);
        buf_printf(&flags, " --%s %s", policy_entry_name(entry), value);
        strings_add(&names, str_copy(policy_entry_name(entry)));
    }
    AUTO_FREE char *list = strings_join(&names, ", ");
    if (names.count == 0)
        return NULL;
    return err_hint(err_new(ERR_NOT_FOUND,
                            "this host sets %s, but the archive does not, so a rebuilt node would not", list),
                    "run `wal-c policy%s`, and then remove them from this host's settings", buf_text(&flags));
}

err *policy_find_overruled(const policy_in_force *policy)
{
    AUTO_STRINGS strings differences = {0};
    EACH_POLICY_ENTRY (entry) {
        const char *stored = policy_stored_text(policy->record, entry);
        if (stored && !text_equal(stored, policy->text[entry]))
            strings_add(&differences, str_format("%s = %s", policy_entry_name(entry), stored));
    }
    AUTO_FREE char *list = strings_join(&differences, ", ");
    if (differences.count == 0)
        return NULL;
    return err_hint(err_new(ERR_CONFLICT, "this host's own settings overrule the archive's %s", list),
                    "unless that is meant, remove them from this host; `wal-c policy` shows where they are");
}

static bool has_just_changed(archive *a)
{
    AUTO_POLICY policy_in_force policy = {0};
    err_free(archive_policy(a, &policy));
    instant now = clock_now() + store_read_clock(archive_store(a)).offset;
    return now - policy_changed(policy.record) < (OWNER_FRESH_SECONDS + 5) * MICROS_PER_SECOND;
}

err *policy_check_wal_lock(archive *a, const char *name, object_lock *out)
{
    AUTO_OBJECT_RULES object_rules rules = {0};
    wal_object found;
    *out = (object_lock){0};
    TRY(archive_object_rules(a, &rules));
    if (rules.locked_seconds <= 0)
        return NULL;
    TRY(wal_object_find(a, name, &found));
    AUTO_FREE char *key = wal_object_key(name, found.codec);
    TRY(err_wrap(store_read_lock(archive_store(a), key, out), "cannot tell whether new WAL is locked"));
    instant due = found.modified + (instant)((rules.locked_seconds - LOCK_SLACK_SECONDS) * MICROS_PER_SECOND);
    if (out->until && out->until >= due && (out->is_compliance || !rules.is_compliance))
        return NULL;
    err *e =
        err_new(ERR_CONFLICT, "%s should be locked for %s in %s mode, and %s", name,
                format_duration(rules.locked_seconds).text, rules.is_compliance ? "compliance" : "governance",
                out->until ? "has a weaker lock" : "is not locked");
    if (has_just_changed(a))
        return err_hint(err_as(ERR_TRANSIENT, e),
                        "the policy has only just changed; check again in a minute");
    return err_hint(
        e, "see that the server's settings and environment set no other lock, that its archive_command "
           "runs this wal-c, and that the store offers Object Lock");
}
