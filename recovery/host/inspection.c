#include "recovery/host/inspection.h"

#include <strings.h>

#include "base/path.h"
#include "base/text.h"

const char *inspection_value(const inspection *in, const char *name)
{
    const conf_setting *setting = conf_settings_find(&in->settings, name);
    const host_setting *row = setting ? NULL : host_setting_find(name);
    return setting ? setting->value : row && row->usual ? row->usual : "";
}

bool inspection_is_users(const inspection *in, const char *name)
{
    const conf_setting *wanted = conf_settings_find(&in->fit->wanted.settings, name);
    return wanted && text_equal(wanted->value, inspection_value(in, name));
}

char *inspection_path(const inspection *in, const char *value)
{
    return *value == '/' ? str_copy(value) : path_join(in->config->data_directory, value);
}

char *inspection_in_old_directory(const inspection *in, const char *path)
{
    const char *old = in->fit->request.old_directory;
    AUTO_FREE char *in_new = *path == '/' ? conf_path_inside(in->config->data_directory, path) : NULL;
    return old && *old == '/' && *path == '/' && !in_new ? conf_path_inside(old, path) : NULL;
}

void inspection_set(inspection *in, const char *name, const char *value)
{
    server_config_adjust(in->config, name, value);
    conf_settings_put(&in->settings, name, value);
}

host_problem problem_with(const host_setting *row)
{
    return (host_problem){row->name, row->fallback, row->suits_any_host, row->is_minor};
}

char *set_flag(const char *name, const char *value)
{
    AUTO_FREE char *assignment = str_format("%s=%s", name, value);
    AUTO_FREE char *word = text_shell_word(assignment);
    return str_format("--set %s", word);
}

static bool is_left_wrong_already(const inspection *in, const char *setting)
{
    VEC_EACH (finding, &in->fit->findings)
        if (finding->outcome >= HOST_WARNING && strcasecmp(finding->setting, setting) == 0)
            return true;
    return false;
}

/* We do not see Patroni's own settings, which outrank all but those in postgresql.auto.conf. */
static bool patroni_may_mend(const inspection *in, const host_problem *problem)
{
    AUTO_FREE char *automatic = conf_value(&in->config->automatic, problem->setting);
    return in->config->yields_to_patroni && !automatic && !inspection_is_users(in, problem->setting);
}

static host_outcome outcome_of(const inspection *in, const host_problem *problem)
{
    bool starts = in->fit->request.starts_here, is_users = inspection_is_users(in, problem->setting);
    if (problem->is_mistake && is_users)
        return HOST_REFUSED;
    if (problem->repair && !is_users && (starts || problem->suits_any_host))
        return HOST_REPAIRED;
    return starts && !problem->is_minor && !patroni_may_mend(in, problem) ? HOST_REFUSED : HOST_WARNING;
}

static char *remedy_for(const host_problem *problem)
{
    if (problem->remedy)
        return str_copy(problem->remedy);
    AUTO_FREE char *flag = set_flag(problem->setting, problem->repair ? problem->repair : "VALUE");
    return str_format("change it with %s", flag);
}

void inspection_report(inspection *in, host_problem problem, const char *format, ...)
{
    if (is_left_wrong_already(in, problem.setting))
        return;
    host_finding finding = {outcome_of(in, &problem), str_copy(problem.setting), STR_OF_ARGUMENTS(format)};
    if (finding.outcome == HOST_REPAIRED) {
        finding.new_value = str_copy(problem.repair);
        finding.remedy = str_copy(problem.aftermath);
        inspection_set(in, finding.setting, finding.new_value);
    } else {
        finding.remedy = remedy_for(&problem);
    }
    VEC_PUSH(&in->fit->findings, finding);
}
