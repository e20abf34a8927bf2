#include "cmd/cli/output.h"
#include "cmd/report/branch_report.h"
#include "cmd/report/retention_report.h"
#include "upkeep/retention/rules.h"

typedef struct {
    bool confirm;
} expire_arguments;

static const option options[] = {
    CONFIRM_OPTION(expire_arguments),
    {0},
};

static err *apply_rules(invocation *call, const retention_policy *rules, const branch_expiry *branches)
{
    bool confirm = ((const expire_arguments *)call->arguments)->confirm;
    AUTO_JSON json_t *members =
        json_pack("{sb so}", "deleted", confirm, "branches", json_expired_branches(branches));
    if (!call->json)
        say_expired_branches(branches, confirm);
    if (!policy_is_empty(rules) || !branches->has_any_ttl) {
        TRY(retention_rules_require(rules));
        return retention_run_and_report_with(call, policy_choose, rules, confirm, members);
    }
    if (call->json)
        say_json(json_incref(members), 0);
    else
        say("No rule says which backups to keep, so only branches expire.");
    return NULL;
}

static err *run(invocation *call)
{
    const expire_arguments *arguments = call->arguments;
    retention_policy rules;
    branch_expiry branches = {0};
    TRY(retention_rules_load(call->archive, &rules));
    /* Branches go first, so that what only they kept goes in this run. One that stays only keeps more. */
    err *e = archive_branch_name(call->archive)
                 ? NULL
                 : branches_expire(call->archive, arguments->confirm, &branches);
    if (!err_is(e, ERR_CANCELLED))
        e = err_first(apply_rules(call, &rules, &branches), e);
    branch_expiry_free(&branches);
    return e;
}

const command expire_command = {
    .name = "expire",
    .group = "Keep house",
    .summary = "delete the backups and WAL that a policy no longer keeps",
    .details = "A backup stays if any rule wants it. So do the newest backup, permanent ones, those that a "
               "branch or a running job builds on, and their parents and WAL. What failed backups left "
               "behind goes, and so does each branch that is past its --ttl, with its server. The rules come "
               "from the archive's policy, and this host's own settings outrank those.",
    .example = "expire --keep-window 14d --keep-monthly 12 --keep-wal 14d --confirm",
    .options = options,
    .arguments_size = sizeof(expire_arguments),
    .settings = SETTINGS_RETENTION,
    .has_json = true,
    .run = run,
};
