#include "cmd/report/host_report.h"

#include "cmd/cli/output.h"

void say_host_findings(const host_findings *findings)
{
    static const char *const openings[] = {"Repaired", "Kept", "Check", "Refused"};
    VEC_EACH (finding, findings) {
        AUTO_FREE char *line = host_finding_describe(finding);
        say("%s %s.", openings[finding->outcome], line);
    }
}

json_t *json_port(label port)
{
    return *port.text ? json_integer(strtol(port.text, NULL, 10)) : json_null();
}
