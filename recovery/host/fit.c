#include "recovery/host/fit.h"

#include <unistd.h>

#include "base/log.h"
#include "base/task.h"
#include "postgres/conf_values.h"
#include "postgres/libraries.h"
#include "postgres/server.h"
#include "recovery/host/inspection.h"

err *host_fit_begin(const host_request *request, const char *data_directory, host_fit *out)
{
    *out = (host_fit){*request};
    AUTO_CONF_SETTINGS conf_settings given = {0};
    TRY(config_changes_parse(request->changes, request->is_standby, &given));
    if (data_directory)
        TRY(corrections_load(data_directory, request->is_standby, &out->wanted));
    VEC_EACH (setting, &given)
        corrections_overrule(&out->wanted, setting->name, setting->value);
    if (config_changes_pick_port(request->changes))
        corrections_overrule(&out->wanted, "port", NULL);
    return NULL;
}

void host_fit_find_programs(host_fit *fit)
{
    if (fit->knows_programs)
        return;
    fit->knows_programs = true;
    if (fit->request.has_found_programs)
        fit->programs = str_copy(fit->request.programs);
    else
        log_and_free(LOG_DEBUG,
                     server_find_programs(fit->request.major_version, fit->request.programs, &fit->programs));
    fit->libraries = fit->programs ? library_directory(fit->programs) : NULL;
}

void host_fit_apply(const host_fit *fit, server_config *config)
{
    VEC_EACH (file, &fit->wanted.files)
        server_config_put_file(config, file->path, &file->content);
    VEC_EACH (setting, &fit->wanted.settings) {
        const host_setting *row = host_setting_find(setting->name);
        bool is_picked = row && row->check == check_port && config_changes_pick_port(fit->request.changes);
        if (setting->value)
            server_config_adjust(config, setting->name, setting->value);
        else if (!is_picked)
            server_config_unset(config, setting->name);
    }
}

static void check_row(inspection *in, const host_setting *row)
{
    bool is_set = conf_settings_find(&in->settings, row->name) != NULL;
    if (!row->check || (in->fit->sees_only_some && !is_set) ||
        (in->config->yields_to_patroni && row->is_patronis) ||
        (row->needs && !conf_is_on(inspection_value(in, row->needs))))
        return;
    /* A repair frees the value that it replaces. */
    AUTO_FREE char *value = str_copy(inspection_value(in, row->name));
    row->check(in, row, value);
}

static err *inspect(inspection *in)
{
    AUTO_BUF buf flat = {0};
    err *e = server_config_flatten(in->config, &flat);
    if (err_is(e, ERR_NOT_FOUND))
        inspection_report(in, (host_problem){MAIN_CONFIG_FILE, .remedy = "put that file in place"},
                          "a part of it is missing (%s)", err_message(e));
    TRY(err_ignore(ERR_NOT_FOUND, e));
    conf_parse(&flat, &in->settings);
    TRY(ask_server_program(in, &flat));
    for (const host_setting *row = host_settings; row->name; row++)
        check_row(in, row);
    if (!in->fit->sees_only_some)
        check_database_locales(in);
    return cancel_check();
}

err *host_fit_check(host_fit *fit, server_config *config)
{
    inspection in = {fit, config};
    host_fit_find_programs(fit);
    host_findings_free(&fit->findings);
    VEC_EACH (name, &fit->wanted.kept)
        VEC_PUSH(&fit->findings, (host_finding){HOST_KEPT, str_copy(*name),
                                                str_copy("your correction of the last attempt is kept")});
    err *e = inspect(&in);
    conf_settings_free(&in.settings);
    free(in.usual_socket_directories);
    return e;
}

void host_fit_free(host_fit *fit)
{
    corrections_free(&fit->wanted);
    free(fit->programs);
    free(fit->libraries);
    if (fit->picked_port)
        close(fit->port_claim);
    host_findings_free(&fit->findings);
}
