#include "cmd/cli/help.h"

static err *run(invocation *call)
{
    (void)call;
    help_settings();
    return NULL;
}

static const option options[] = {{0}};

const command flags_command = {
    .name = "flags",
    .group = "Know",
    .summary = "list the settings, as `help settings` does",
    .details = "Lists the flags that every command takes, with their variables and WAL-G's names for them.",
    .example = "flags",
    .options = options,
    .ignores_settings = true,
    .run = run,
};
