/* The settings with which a server runs on an unfinished directory. They go when that is whole. */
#pragma once

#include "recovery/host/server_config.h"
#include "recovery/plan/new_server.h"

/* Where the library is. ERR_INVALID if it is not installed. */
MUST_USE err *fill_config_find_library(char **path);
/*
 * Adds the library to those that the server loads. Holds back what would download a thin copy, unless it is
 * among the user's `wanted` settings.
 */
MUST_USE err *fill_config_apply(server_config *config, const new_server *server, const conf_settings *wanted);
/* Puts back each setting that nobody has changed since, and takes the library out in any case. */
MUST_USE err *fill_config_undo(const char *data_directory);
/* False, too, if the library is no longer at that path. True if the configuration cannot be read. */
bool fill_config_loads_library(const char *data_directory);
/* Makes the configuration load the library that belongs to this program. */
MUST_USE err *fill_config_mend_library(const char *data_directory);
