#include "cmd/report/policy_report.h"

#include <inttypes.h>

#include "base/log.h"
#include "base/text.h"
#include "cmd/cli/output.h"
#include "upkeep/retention/rules.h"

static const char *const source_names[] = {
    [POLICY_FROM_FALLBACK] = "fallback", [POLICY_FROM_ARCHIVE] = "archive", [POLICY_FROM_HOST] = "host"};

static char *describe_source(const settings *s, const policy_in_force *policy, policy_entry entry)
{
    const char *stored = policy_stored_text(policy->record, entry);
    bool is_variable = settings_text_from(s, policy_entry_name(entry), FROM_ENVIRONMENT);
    const char *place = is_variable ? "this host's environment" : s->file;
    switch (policy->source[entry]) {
    case POLICY_FROM_ARCHIVE:
        return str_copy("the archive");
    case POLICY_FROM_FALLBACK:
        return str_format("%s, until the archive has a value", s->file);
    case POLICY_FROM_HOST:
        return stored ? str_format("%s, which outranks the archive's %s", place, stored)
                      : str_format("%s; it is not in the archive", place);
    default:
        return str_format("this host's own settings rule out the archive's %s", stored);
    }
}

static void say_table(const invocation *call, const policy_in_force *policy)
{
    table shown = {.columns = 3};
    const char *name = NULL;
    json_t *value = NULL;
    policy_entry known;
    EACH_POLICY_ENTRY (entry) {
        if (!policy->text[entry] && !policy_stored_text(policy->record, entry))
            continue;
        table_add(&shown, "%s", policy_entry_name(entry));
        table_add(&shown, "%s", policy->text[entry] ? policy->text[entry] : "-");
        strings_add(&shown.cells, describe_source(&call->settings, policy, entry));
    }
    json_object_foreach (policy_entries_of(policy->record), name, value) {
        if (policy_entry_named(name, &known))
            continue;
        table_add(&shown, "%s", name);
        table_add(&shown, "%s", json_is_string(value) ? json_string_value(value) : "...");
        table_add(&shown, "the archive; this wal-c does not know it");
    }
    table_say(&shown);
}

static void say_text(const invocation *call, const policy_in_force *policy)
{
    const char *location = archive_location(archive_main(call->archive));
    const char *host = json_member_text(policy->record, "changed_on");
    if (policy->record)
        say("The policy of %s is version %" PRIu64 ", stored at %s from %s.", location,
            policy_version(policy->record),
            format_instant_as(policy_changed(policy->record), "%F %T UTC").text,
            host ? host : "an unknown host");
    else
        say("%s has no policy. Store one with, for example: wal-c policy --keep-window 14d", location);
    say_table(call, policy);
}

static json_t *json_policy(const policy_in_force *policy)
{
    json_t *rows = json_array(), *stored = policy_entries_of(policy->record);
    EACH_POLICY_ENTRY (entry)
        if (policy->text[entry])
            json_array_append_new(rows, json_pack("{ss so ss}", "name", policy_entry_name(entry), "value",
                                                  json_text(policy->text[entry]), "source",
                                                  source_names[policy->source[entry]]));
    return json_pack("{so so so so so}", "version", json_u64(policy_version(policy->record)), "changed",
                     json_time(policy_changed(policy->record)), "changed_on",
                     json_text(json_member_text(policy->record, "changed_on")), "stored",
                     stored ? json_incref(stored) : json_object(), "in_force", rows);
}

err *report_policy(invocation *call)
{
    AUTO_POLICY policy_in_force published = {0};
    AUTO_POLICY policy_in_force with_flags = {0};
    TRY(archive_policy(call->archive, &published));
    TRY(archive_policy_afresh(call->archive, &with_flags));
    if (policy_version(published.record) < policy_version(with_flags.record))
        log_warning("the servers have not learned of the last change yet; `wal-c check` mends that");
    host_policy host = call->settings.values.archive.policy;
    EACH_POLICY_ENTRY (entry)
        host.own[entry] = settings_text_without_flag(&call->settings, policy_entry_name(entry));
    AUTO_POLICY policy_in_force policy = policy_resolve(&host, json_incref(with_flags.record));
    if (call->json)
        say_json(json_policy(&policy), 0);
    else
        say_text(call, &policy);
    return NULL;
}

void say_policy_briefly(archive *a)
{
    AUTO_POLICY policy_in_force policy = {0};
    AUTO_STRINGS strings stored = {0};
    retention_policy rules = {0};
    err *e = archive_policy(a, &policy);
    log_and_free(LOG_WARNING, e ? e : retention_rules_parse(&policy, &rules));
    EACH_POLICY_ENTRY (entry) {
        const char *text = policy_stored_text(policy.record, entry);
        if (text)
            strings_add(&stored, str_format("%s = %s", policy_entry_name(entry), text));
    }
    AUTO_FREE char *list = strings_join(&stored, ", ");
    if (stored.count > 0)
        say("\nThe archive holds its policy, which `wal-c policy` changes: %s.", list);
    if (policy_is_empty(&rules))
        say("\nNothing is deleted until there is a retention policy. Store one with, for example,\n"
            "`wal-c policy --keep-window 14d`, and run `wal-c expire --confirm` daily.");
}
