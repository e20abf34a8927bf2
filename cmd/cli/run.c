/* From the command line to an exit code. */
#include <errno.h>
#include <signal.h>
#include <unistd.h>

#include "base/log.h"
#include "base/process.h"
#include "base/statsd.h"
#include "base/text.h"
#include "cmd/cli/archive_choice.h"
#include "cmd/cli/as_of_option.h"
#include "cmd/cli/cluster_option.h"
#include "cmd/cli/help.h"
#include "cmd/cli/parse.h"
#include "cmd/settings/wal_g.h"
#include "upkeep/setup/probe.h"

#define LONGEST_PAUSE_SECONDS 30

static err *open_archive(const command *c, invocation *call)
{
    if (!call->settings.values.archive.store.location && c->archive_is_optional) {
        cancel_on_signals();
        return NULL;
    }
    if (!call->settings.values.archive.store.location)
        return err_hint(
            err_new(ERR_INVALID, "no archive is named"),
            "give --archive s3://bucket/path, set WALC_ARCHIVE, or name a settings file with --config");
    if (c->opens_archive_itself)
        return NULL;
    cancel_on_signals();
    return archive_open(&call->settings.values.archive, &call->archive);
}

static void show_help(const command_line *line)
{
    if (line->command)
        help_command(line->command);
    else if (text_equal(line->topic, "settings"))
        help_settings();
    else if (line->topic)
        help_family(line->topic);
    else
        help_overview(stdout);
}

static err *run_command(command_line *line, invocation *call, cluster_choice *cluster,
                        archive_choice *archives)
{
    const command *c = line->command;
    call->config_flag = line->config_file;
    if (c->ignores_settings) {
        TRY(cluster_option_name_directory(line, call, cluster));
        return c->run(call);
    }
    TRY(cluster_option_load(line, call, cluster));
    TRY(as_of_option_apply(c, call));
    if ((c->settings & SETTINGS_NICE) && call->settings.values.nice)
        log_and_free(LOG_WARNING, process_become_idle());
    if (c->tries_the_store && !settings_is_given(&call->settings, "retry-timeout"))
        call->settings.values.archive.store.retry_timeout = TRIAL_RETRY_SECONDS;
    TRY(archive_choice_target(c, call, archives));
    TRY(open_archive(c, call));
    TRY(archive_choice_unite(c, call, archives));
    TRY(cluster_option_prepare(line, call, cluster));
    return c->run(call);
}

static err *dispatch(command_line *line, invocation *call, archive_choice *archives)
{
    const command *c = line->command;
    if (line->wants_version) {
        puts(called_as_wal_g() ? WAL_G_VERSION_LINE : "wal-c version " WAL_C_VERSION);
        return NULL;
    }
    if (line->wants_help) {
        show_help(line);
        return NULL;
    }
    if (!c) {
        help_overview(stderr);
        call->exit_code = EXIT_FAILED;
        return NULL;
    }
    cluster_choice cluster = {0};
    err *e = run_command(line, call, &cluster, archives);
    cluster_option_end(&cluster, !e);
    return e;
}

/* Any file operation can fail in these ways. A hint from nearer the cause takes precedence. */
static err *add_general_hint(err *e)
{
    int code = err_system_code(e);
    if (code == ENOSPC || code == EDQUOT)
        return err_hint(e, "make room on that file system, and run the same command again");
    if (code != EACCES)
        return e;
    AUTO_FREE char *user = process_user_name(geteuid());
    return err_hint(e, "check the owner and mode of that path and its parents; wal-c ran as %s", user);
}

static int failure_code(const command *c, const invocation *call)
{
    if (cancel_signal())
        return 128 + cancel_signal();
    return c && c->failure_code ? c->failure_code(call->arguments) : EXIT_FAILED;
}

static int run_once(int argc, char **argv, bool *is_repeated)
{
    command_line line = {0};
    archive_choice archives = {0};
    invocation call = {.started = clock_elapsed()};
    settings_init(&call.settings);

    err *e = parse_command_line(argc, argv, &line, &call);
    if (!e) {
        mem_set_exit_code(failure_code(line.command, &call));
        e = dispatch(&line, &call, &archives);
    }
    if (!e && (fflush(stdout) != 0 || ferror(stdout)))
        e = err_errno("write the result");
    int code = e ? failure_code(line.command, &call) : call.exit_code;
    *is_repeated = e && !cancel_signal() && line.command && line.command->is_repeated &&
                   line.command->is_repeated(&call);
    err_kind failure = err_kind_of(e);
    log_and_free(LOG_ERROR, add_general_hint(e));
    as_of_option_suggest(line.command, &call, failure);
    statsd_send();

    archive_choice_end(&call, &archives);
    if (line.command)
        options_free(line.command->options, call.arguments);
    free(call.arguments);
    settings_free(&call.settings);
    strings_free(&line.owned);
    return code;
}

int command_main(int argc, char **argv)
{
    mem_setup();
    /* Both are better seen as a failed write, which is reported and cleaned up after. */
    signal(SIGPIPE, SIG_IGN);
    signal(SIGXFSZ, SIG_IGN);
    for (unsigned pause = 1;; pause = MIN(2 * pause, LONGEST_PAUSE_SECONDS)) {
        bool is_repeated = false;
        int code = run_once(argc, argv, &is_repeated);
        if (!is_repeated)
            return code;
        log_warning("trying again in %us", pause);
        if (!err_succeeded(cancel_sleep(pause)))
            return 128 + cancel_signal();
    }
}
