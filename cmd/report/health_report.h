/* What `check`, `status` and the metrics share in asking for the verdict and showing it. */
#pragma once

#include "base/json.h"
#include "cmd/settings/settings.h"
#include "upkeep/health/health.h"

/* With no limits. It points into the settings. */
health_request health_request_from(const settings *s);
/* An array with an object for each condition that applies. */
json_t *json_conditions(const conditions *all);
