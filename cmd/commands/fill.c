#include <sys/stat.h>
#include <unistd.h>

#include "base/file.h"
#include "base/user.h"
#include "cmd/cli/command.h"
#include "cmd/cli/output.h"
#include "cmd/settings/fill_settings.h"
#include "recovery/instant/complete.h"

typedef struct {
    fill_order order;
    bool background, give_up;
} arguments;

static const option options[] = {
    {"DIR", 0, OPTION_PATH, offsetof(arguments, order.data_directory), .positional = true, .required = true,
     .help = "the data directory"},
    {"moved", 0, OPTION_SWITCH, offsetof(arguments, order.was_moved),
     .help = "the directory was copied or moved here while its server was stopped"},
    {"ignore-space", 0, OPTION_SWITCH, offsetof(arguments, order.ignore_space),
     .help = "fill a thin copy even if the disk seems too small"},
    {"background", 0, OPTION_SWITCH, offsetof(arguments, background),
     .help = "only start the filler; the server runs this by itself"},
    {"give-up", 0, OPTION_SWITCH, offsetof(arguments, give_up),
     .help = "only end the hold on the backup; `discard` and --delta run this by themselves"},
    {0},
};

static err *become_owner(const char *directory)
{
    struct stat status;
    if (stat(directory, &status) != 0)
        return err_errno("fill \"%s\"", directory);
    return geteuid() == 0 && status.st_uid != 0 ? user_become(status.st_uid) : NULL;
}

static err *change_settings(void *argument, const char *directory)
{
    const invocation *call = argument;
    return fill_settings_change(&call->settings, call->config_flag, directory);
}

static err *run(invocation *call)
{
    const arguments *given = call->arguments;
    AUTO_FREE char *directory = path_absolute(given->order.data_directory);
    fill_order order = given->order;
    order.data_directory = directory;
    TRY(become_owner(directory));
    if (given->background)
        return filler_start(directory, fill_settings_read);
    if (given->give_up)
        return filler_give_up_hold(directory, fill_settings_read);
    uint64_t fetched = 0;
    cancel_on_signals();
    order.change_settings = change_settings;
    order.context = call;
    TRY(fill_complete(&order, &fetched));
    double seconds = clock_elapsed() - call->started;
    if (call->json)
        say_json(json_pack("{so so sf}", "directory", json_text(directory), "filled", json_u64(fetched),
                           "seconds", seconds),
                 0);
    else if (fetched > 0)
        say("%s is whole: the last %s came in %s.", directory, format_size(fetched).text,
            format_duration(seconds).text);
    else
        say("%s is whole.", directory);
    return NULL;
}

const command fill_command = {
    .name = "fill",
    .group = "Recover",
    .summary = "wait until an instant restore or a thin copy has all its data",
    .details =
        "Shows the progress, and returns when the directory is whole. It turns a thin copy into a whole "
        "one, and works whether or not the server is running. The directory has its own settings for "
        "reaching the archive. A setting that is given here as a flag, such as --archive or "
        "--network-rate-limit, replaces the one there, and --config FILE replaces them all. If the archive "
        "refuses the saved credentials or key, those of the environment replace them. Settings that cannot "
        "read the backup are refused, and change nothing.",
    .example = "fill /nvme/pg",
    .options = options,
    .arguments_size = sizeof(arguments),
    .settings = SETTINGS_ENGINE,
    .has_json = true,
    .ignores_settings = true,
    .run = run,
};
