#include "base/log.h"
#include "base/text.h"
#include "cmd/report/policy_report.h"
#include "upkeep/mirror/release.h"
#include "upkeep/mirror/set_up.h"

typedef struct {
    strings unset;
} arguments;

static const option options[] = {
    {"unset", 0, OPTION_LIST, offsetof(arguments, unset), .value = "NAME",
     .help = "remove this entry, such as keep-wal; may be repeated"},
    {0},
};

/* An entry of a later release can be removed too. */
static err *add_removal(archive *a, const char *name, json_t *changes)
{
    AUTO_JSON json_t *record = NULL;
    AUTO_FREE char *closest = NULL;
    policy_entry known;
    if (json_is_string(json_object_get(changes, name)))
        return err_new(ERR_INVALID, "%s is both set and unset", name);
    bool is_known = policy_entry_named(name, &known);
    TRY(is_known ? NULL : policy_read_newest(archive_store(archive_main(a)), &record));
    if (is_known || json_object_get(policy_entries_of(record), name)) {
        json_object_set_new(changes, name, json_null());
        return NULL;
    }
    EACH_POLICY_ENTRY (entry)
        suggest(name, policy_entry_name(entry), &closest);
    err *e = err_new(ERR_INVALID, "--unset: the policy has no entry \"%s\"", name);
    return closest ? err_hint(e, "did you mean %s?", closest)
                   : err_hint(e, "`wal-c policy` shows its entries");
}

/* The list in force is the new one for the length of this command, as a flag's is. */
static err *change_with_mirrors(invocation *call, const json_t *changes)
{
    const char **own = &call->settings.values.archive.policy.own[POLICY_MIRRORS];
    if (json_is_null(json_object_get(changes, policy_entry_name(POLICY_MIRRORS))))
        *own = NO_MIRRORS;
    TRY(mirrors_prepare(call->archive, call->settings.values.data_directory));
    TRY(mirrors_release_others(call->archive));
    TRY(policy_apply_changes(call->archive, changes));
    return mirrors_confirm(call->archive);
}

static err *run(invocation *call)
{
    const arguments *given = call->arguments;
    archive *a = call->archive;
    AUTO_JSON json_t *changes = json_object();
    cluster_identity owner;
    policy_flags flags = settings_policy_flags(&call->settings);
    TRY(policy_collect_changes(a, &flags, changes));
    TRY(archive_owner(a, &owner));
    VEC_EACH (name, &given->unset)
        TRY(add_removal(a, *name, changes));
    if (json_object_size(changes) == 0)
        return report_policy(call);
    bool changes_mirrors =
        json_object_get(changes, policy_entry_name(POLICY_MIRRORS)) && !archive_branch_name(a);
    TRY(changes_mirrors ? change_with_mirrors(call, changes) : policy_apply_changes(a, changes));
    log_info("running servers follow the change within %d seconds", OWNER_FRESH_SECONDS);
    return report_policy(call);
}

const command policy_command = {
    .name = "policy",
    .group = "Keep house",
    .summary = "show or change the retention, locks and formats that the archive holds",
    .details = "The policy is stored in the archive, so every host follows it, also one that is rebuilt from "
               "nothing. Without options this shows each value in force and where it comes from. Flags for "
               "retention, locks, storage, compression, incrementals and mirrors are stored. A host's own "
               "variable or "
               "settings file outranks the archive.",
    .example = "policy --keep-window 14d --s3-retention-period 14d",
    .options = options,
    .arguments_size = sizeof(arguments),
    .settings = SETTINGS_POLICY,
    .has_json = true,
    .run = run,
};
