/* Where an installation of PostgreSQL looks for the libraries that settings name. */
#pragma once

#include <stdbool.h>

/* What "$libdir" stands for with the programs in this folder; NULL if unknown. The caller frees it. */
char *library_directory(const char *programs);
/*
 * The file that the server would load for `name`; NULL if there is none. `search_path` is the value of
 * dynamic_library_path, or "" for its default. The caller frees it.
 */
char *library_find(const char *directory, const char *search_path, const char *name);
/* Whether the library in this file may call a function of the server. It is not loaded to find out. */
bool library_uses(const char *file, const char *function);
