/* Recovery windows as results. */
#pragma once

#include "backup/catalog/windows.h"
#include "base/json.h"

json_t *json_window_bounds(const recovery_window *window);
/* An array of those, each with its timeline and its first backup. */
json_t *json_windows(const recovery_windows *windows);
/* An indented line for each. */
void say_windows(const recovery_windows *windows);
