/* The holds of unfinished directories, as `status`, `expire` and `delete` show them. */
#pragma once

#include "archive/fill_hold.h"

json_t *json_hold(const fill_hold *held);
json_t *json_holds(const fill_holds *holds);
/* A paragraph that ends with an empty line; nothing if there are no holds. */
void say_holds(const fill_holds *holds);
