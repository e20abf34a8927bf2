/* What the check of a configuration against this host has found, for the report of a command. */
#pragma once

#include "base/json.h"
#include "base/units.h"
#include "recovery/host/findings.h"

/* One line for each, to stdout. */
void say_host_findings(const host_findings *findings);
/* null for "". */
json_t *json_port(label port);
