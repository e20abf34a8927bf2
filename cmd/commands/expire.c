#include "cmd/commands/retention_report.h"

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
    const settings_values *values = &call->settings.values;
    retention_policy policy = values->retention;
    if (values->keep_window)
        TRY(err_wrap(parse_period(values->keep_window, &policy.window), "--keep-window"));
    if (values->keep_wal)
        TRY(err_wrap(parse_period(values->keep_wal, &policy.wal), "--keep-wal"));
    if (policy_is_empty(&policy))
        return err_hint(
            err_new(ERR_INVALID, "no policy says what to keep"),
            "give --keep-full 2 or --keep-window 14d, say, or save such a line in the settings file");
    return retention_run_and_report(call, policy_choose, &policy, arguments->confirm);
}

const command expire_command = {
    .name = "expire",
    .group = "Keep house",
    .summary = "delete the backups and WAL that a policy no longer keeps",
    .details = "A backup stays if any rule wants it. So do the newest backup, permanent ones, those that a "
               "branch or a running job builds on, and their parents and WAL. What failed backups left "
               "behind goes. The rules are settings, so they can be saved in the configuration file.",
    .example = "expire --keep-window 14d --keep-monthly 12 --keep-wal 14d --confirm",
    .options = options,
    .arguments_size = sizeof(expire_arguments),
    .settings = SETTINGS_RETENTION,
    .has_json = true,
    .run = run,
};
