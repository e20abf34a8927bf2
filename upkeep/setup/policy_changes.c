#include "upkeep/setup/policy_changes.h"

#include "base/log.h"
#include "base/text.h"

err *policy_check_lockable(archive *a, const char *period)
{
    AUTO_OBJECT_RULES object_rules rules = {0};
    if (store_abilities_of(archive_store(a))->has_locks)
        return NULL;
    TRY(object_rules_parse(&(s3_config){.retention_period = period}, &rules));
    if (rules.locked_seconds <= 0)
        return NULL;
    return err_hint(
        err_new(ERR_CONFLICT, "s3-retention-period is %s, but nothing in %s can be locked", period,
                archive_location(a)),
        "use a bucket with Object Lock, or set it to -1 where it comes from: the flag, this host's "
        "settings, or `wal-c policy`");
}

/* The table of settings has checked everything else about the value. */
static err *add_change(json_t *changes, policy_entry entry, const char *text)
{
    static const char *const unreadable_classes[] = {"GLACIER", "DEEP_ARCHIVE", NULL};
    double seconds = 0;
    if (entry == POLICY_KEEP_WINDOW || entry == POLICY_KEEP_WAL)
        TRY(err_wrap(parse_period(text, &seconds), "--%s", policy_entry_name(entry)));
    if (entry == POLICY_STORAGE_CLASS && text_among(text, unreadable_classes))
        return err_hint(err_new(ERR_INVALID, "objects of the storage class %s cannot be read back", text),
                        "choose another --s3-storage-class, such as STANDARD_IA or GLACIER_IR");
    json_object_set_new(changes, policy_entry_name(entry), json_text(text));
    return NULL;
}

err *policy_collect_changes(const archive *a, const policy_flags *flags, json_t *changes)
{
    EACH_POLICY_ENTRY (entry)
        if (flags->text[entry] && policy_can_hold(archive_settings(a), entry))
            TRY(add_change(changes, entry, flags->text[entry]));
    return NULL;
}

static err *inherit(const archive *a, const char *predecessor, json_t *changes)
{
    archive_config config = *archive_settings(a);
    archive *earlier = NULL;
    AUTO_JSON json_t *record = NULL;
    config.store.location = predecessor;
    TRY(archive_open(&config, &earlier));
    err *e = policy_read_newest(archive_store(earlier), &record);
    archive_close(earlier);
    json_object_update_new(changes, policy_to_pass_on(record, &config, archive_settings(a)));
    if (record)
        log_info("the new archive begins with the policy of %s", predecessor);
    return e;
}

err *policy_apply_changes(archive *a, const json_t *changes)
{
    if (archive_branch_name(a))
        return err_hint(
            err_new(ERR_INVALID, "a branch follows the policy of the main archive"),
            "to change that for all, give --branch ''; for this branch alone, use its settings file");
    TRY(policy_check_lockable(a, json_member_text(changes, policy_entry_name(POLICY_LOCK_PERIOD))));
    return archive_change_policy(a, changes);
}

err *policy_store_at_init(archive *a, const policy_flags *flags, const char *predecessor)
{
    const archive_config *config = archive_settings(a);
    AUTO_JSON json_t *changes = json_object();
    AUTO_POLICY policy_in_force present = {0};
    if (archive_branch_name(a))
        return NULL;
    TRY(archive_policy_afresh(a, &present));
    if (!present.record && predecessor && !text_equal(predecessor, config->store.location))
        log_and_free(LOG_WARNING,
                     err_wrap(inherit(a, predecessor, changes),
                              "the policy of %s is not passed on; see `wal-c policy`", predecessor));
    AUTO_JSON json_t *inherited = json_deep_copy(changes);
    EACH_POLICY_ENTRY (entry) {
        bool may_store = present.source[entry] == POLICY_FROM_HOST ||
                         (present.text[entry] && !json_object_get(inherited, policy_entry_name(entry)));
        if (may_store && !policy_has_a_say(present.record, entry) && policy_can_hold(config, entry))
            TRY(add_change(changes, entry, present.text[entry]));
    }
    TRY(policy_collect_changes(a, flags, changes));
    err *e = json_object_size(changes) > 0 ? policy_apply_changes(a, changes) : NULL;
    /* A refusal is harmless if the values stay in the settings file, but inherited ones are not there. */
    if (!err_is(e, ERR_DENIED) || json_object_size(inherited) > 0)
        return e;
    log_and_free(LOG_WARNING, err_wrap(e, "the policy stays in this host's settings, and is lost with it"));
    return NULL;
}
