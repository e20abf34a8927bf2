#include "cmd/commands/host_report.h"

#include "cmd/output.h"

void say_host_findings(const host_findings *findings)
{
    static const char *const openings[] = {"Repaired", "Kept", "Check", "Refused"};
    VEC_EACH (finding, findings) {
        AUTO_FREE char *line = host_finding_describe(finding);
        say("%s %s.", openings[finding->outcome], line);
    }
}

json_t *json_host_findings(const host_findings *findings)
{
    json_t *list = json_array();
    VEC_EACH (finding, findings)
        json_array_append_new(list,
                              json_pack("{so ss so so so}", "setting", json_text(finding->setting), "outcome",
                                        host_outcome_name(finding->outcome), "problem",
                                        json_text(finding->problem), "new_value",
                                        json_text(finding->new_value), "remedy", json_text(finding->remedy)));
    return list;
}

json_t *json_port(label port)
{
    return *port.text ? json_integer(strtol(port.text, NULL, 10)) : json_null();
}
