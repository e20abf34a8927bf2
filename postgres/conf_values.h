/* The values of PostgreSQL's settings, read as the server reads them. */
#pragma once

#include "base/mem.h"
#include "base/units.h"

/* False for "" and for anything that is no boolean. */
bool conf_is_on(const char *value);
/* A bare number counts in `unit` bytes, as 8 KiB for shared_buffers. 0 if it is negative or no amount. */
uint64_t conf_memory(const char *value, uint64_t unit);
/* Rounded down to whole MB, or below 1 MB to whole kB. */
label conf_format_memory(uint64_t bytes);

/* Adds the items of a list that commas separate, in which double quotes protect an item. */
void conf_split_list(const char *value, strings *items);
/* The reverse. The caller frees it. */
char *conf_join_list(const strings *items);
