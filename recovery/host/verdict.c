/* What the server's own program says of the names and values, and what can be said where it is missing. */
#include <string.h>
#include <strings.h>

#include "base/log.h"
#include "base/text.h"
#include "postgres/conf_probe.h"
#include "recovery/host/inspection.h"

/* A name with more edits than this is another word, and no typing mistake. */
#define MOST_SLIPS 2

/* The file that initdb writes lists nearly every setting, mostly in comments. */
static void add_known_names(const inspection *in, strings *names)
{
    for (const host_setting *row = host_settings; row->name; row++)
        strings_add(names, str_copy(row->name));
    AUTO_FREE char *text = str_copy(buf_text(&in->config->inherited));
    for (char *cursor = text, *line; (line = text_next_line(&cursor));) {
        const char *name = line + (*line == '#');
        if (conf_name_length(name) > 0 && text_starts_with(name + conf_name_length(name), " = "))
            strings_add(names, str_copy_n(name, conf_name_length(name)));
    }
}

/* The known name that is most like this one, which may be itself; NULL if none is close. */
static char *closest_name(const inspection *in, const char *name)
{
    AUTO_STRINGS strings known = {0};
    const char *closest = NULL;
    size_t least = MOST_SLIPS + 1;
    add_known_names(in, &known);
    VEC_EACH (candidate, &known) {
        size_t distance = text_distance(name, *candidate);
        closest = distance < least ? *candidate : closest;
        least = MIN(least, distance);
    }
    return str_copy(closest);
}

static void report_unknown(inspection *in, const char *name)
{
    AUTO_FREE char *closest = closest_name(in, name);
    bool is_users = inspection_is_users(in, name);
    AUTO_FREE char *remedy = !is_users ? str_format("leave it out with --unset %s", name)
                             : closest && strcasecmp(closest, name) != 0
                                 ? str_format("did you mean --set %s?", closest)
                                 : str_copy("check the name that --set gives");
    inspection_report(in, (host_problem){name, .is_mistake = true, .remedy = remedy},
                      "PostgreSQL %d on this host has no such setting", in->fit->request.major_version);
}

static void report_complaint(inspection *in, const conf_complaint *complaint)
{
    const host_setting *row = host_setting_find(complaint->setting);
    AUTO_FREE char *unset = str_format("leave it out with --unset %s", complaint->setting);
    host_problem problem = row ? problem_with(row) : (host_problem){complaint->setting};
    problem.is_minor = false;
    problem.is_mistake = !row || row->unit;
    if (!*complaint->setting)
        problem = (host_problem){MAIN_CONFIG_FILE, .remedy = "leave out --start, and edit the restored file"};
    else if (complaint->kind == COMPLAINT_SYNTAX)
        problem = (host_problem){complaint->setting, .remedy = unset};
    if (complaint->kind == COMPLAINT_NAME)
        report_unknown(in, complaint->setting);
    else
        inspection_report(in, problem, "%s", complaint->message);
}

/* A name that is merely unknown to us may well be right. */
static void judge_names_unaided(inspection *in)
{
    VEC_EACH (setting, &in->fit->wanted.settings) {
        AUTO_FREE char *closest = closest_name(in, setting->name);
        if (!setting->value || strchr(setting->name, '.') || (closest && !strcasecmp(closest, setting->name)))
            continue;
        AUTO_FREE char *remedy = str_format("%s%s%s--pg-bin names the programs that can tell",
                                            closest ? "did you mean --set " : "", closest ? closest : "",
                                            closest ? "? If not, " : "");
        inspection_report(
            in, (host_problem){setting->name, .is_minor = true, .is_mistake = closest, .remedy = remedy},
            "the configuration mentions no such setting");
    }
}

/* A mistyped --unset would otherwise do nothing, and say nothing. */
static void judge_unset_names(inspection *in)
{
    VEC_EACH (name, &in->fit->request.changes->unset) {
        AUTO_FREE char *closest = closest_name(in, *name);
        AUTO_FREE char *remedy = closest ? str_format("did you mean --unset %s?", closest) : NULL;
        if (closest && !strcasestr(buf_text(&in->config->inherited), *name) &&
            strcasecmp(closest, *name) != 0)
            inspection_report(in, (host_problem){*name, .is_minor = true, .remedy = remedy},
                              "the configuration does not set it");
    }
}

err *ask_server_program(inspection *in, const buf *flat)
{
    conf_verdict verdict = {0};
    err *e = in->fit->programs ? conf_probe(in->fit->programs, flat, &verdict) : NULL;
    VEC_EACH (complaint, &verdict.complaints)
        report_complaint(in, complaint);
    in->usual_socket_directories = str_copy(verdict.socket_directories);
    conf_verdict_free(&verdict);
    if (err_is(e, ERR_CANCELLED))
        return e;
    if (!in->fit->sees_only_some && (e || !in->fit->programs))
        judge_names_unaided(in);
    if (!in->fit->sees_only_some)
        judge_unset_names(in);
    log_and_free(LOG_DEBUG, err_wrap(e, "let PostgreSQL judge the configuration"));
    return NULL;
}
