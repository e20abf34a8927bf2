/* How far the mirrors lag, for `status`. */
#pragma once

#include "base/json.h"
#include "upkeep/health/mirrors.h"

json_t *json_mirrors(const mirror_healths *mirrors);
/* Says nothing if there are none. */
void say_mirrors(const mirror_healths *mirrors);
