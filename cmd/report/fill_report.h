/* An unfinished data directory, as `status` shows it. */
#pragma once

#include "base/json.h"
#include "upkeep/health/fill.h"

/* null unless it is unfinished. */
json_t *json_fill(const fill_view *fill);
/* A paragraph that ends with an empty line; nothing unless it is unfinished. */
void say_fill(const fill_view *fill);
