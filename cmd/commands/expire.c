#include "cmd/report/retention_report.h"
#include "upkeep/retention/rules.h"

typedef struct {
    bool confirm;
} expire_arguments;

static const option options[] = {
    CONFIRM_OPTION(expire_arguments),
    {0},
};

static err *run(invocation *call)
{
    const expire_arguments *arguments = call->arguments;
    retention_policy policy;
    TRY(retention_rules_load(call->archive, &policy));
    return retention_run_and_report(call, policy_choose, &policy, arguments->confirm);
}

const command expire_command = {
    .name = "expire",
    .group = "Keep house",
    .summary = "delete the backups and WAL that a policy no longer keeps",
    .details =
        "A backup stays if any rule wants it. So do the newest backup, permanent ones, those that a "
        "branch or a running job builds on, and their parents and WAL. What failed backups left "
        "behind goes. The rules come from the archive's policy, and this host's own settings outrank those.",
    .example = "expire --keep-window 14d --keep-monthly 12 --keep-wal 14d --confirm",
    .options = options,
    .arguments_size = sizeof(expire_arguments),
    .settings = SETTINGS_RETENTION,
    .has_json = true,
    .run = run,
};
