#include "recovery/host/findings.h"

#include "base/log.h"
#include "base/text.h"

char *host_finding_describe(const host_finding *finding)
{
    AUTO_BUF buf line = {0};
    buf_printf(&line, "%s: %s", finding->setting, finding->problem);
    if (finding->new_value)
        buf_printf(&line, ", so it becomes '%s'", finding->new_value);
    if (finding->remedy)
        buf_printf(&line, "; %s", finding->remedy);
    return text_one_line(buf_text(&line));
}

void host_findings_log(const host_findings *findings)
{
    VEC_EACH (finding, findings) {
        AUTO_FREE char *line = host_finding_describe(finding);
        if (finding->outcome == HOST_WARNING)
            log_warning("%s", line);
        else if (finding->outcome != HOST_REFUSED)
            log_info("%s", line);
    }
}

err *host_findings_refusal(const host_findings *findings)
{
    AUTO_BUF buf list = {0};
    VEC_EACH (finding, findings) {
        AUTO_FREE char *line = host_finding_describe(finding);
        if (finding->outcome == HOST_REFUSED)
            buf_printf(&list, "\n%s", line);
    }
    return list.length > 0 ? err_new(ERR_INVALID, "the configuration does not fit this host:%s", list.data)
                           : NULL;
}

err *host_findings_refuse_plan(const host_findings *findings, bool may_omit_start)
{
    err *e = host_findings_refusal(findings);
    return may_omit_start ? err_hint(e, "if one of these is mistaken, run the command without --start (or "
                                        "with --no-start), which "
                                        "only warns of what this host lacks, and start the server yourself")
                          : e;
}

json_t *json_host_findings(const host_findings *findings)
{
    static const char *const outcomes[] = {"repaired", "kept", "warning", "refused"};
    json_t *list = json_array();
    VEC_EACH (finding, findings)
        json_array_append_new(
            list, json_pack("{so ss so so so}", "setting", json_text(finding->setting), "outcome",
                            outcomes[finding->outcome], "problem", json_text(finding->problem), "new_value",
                            json_text(finding->new_value), "remedy", json_text(finding->remedy)));
    return list;
}

void host_findings_move(host_findings *from, host_findings *to)
{
    host_findings_free(to);
    *to = *from;
    *from = (host_findings){0};
}

void host_findings_free(host_findings *findings)
{
    VEC_EACH (finding, findings) {
        free(finding->setting);
        free(finding->problem);
        free(finding->new_value);
        free(finding->remedy);
    }
    VEC_FREE(findings);
}
