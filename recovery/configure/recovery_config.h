/* The settings with which a restored directory recovers, and then lives as the cluster or as a copy. */
#pragma once

#include "recovery/configure/recovery_setup.h"

/*
 * Does all that writing does, but in memory, and on the files that `source` gives by their relative paths.
 * Neither fails for what the check against this host refuses.
 */
MUST_USE err *recovery_config_preview(const recovery_setup *setup, conf_reader source);
/* Adds what does not come back to `notes`. */
MUST_USE err *recovery_config_write(const recovery_setup *setup, strings *notes);
/* What the check of the host refuses in the complete directory, with advice; NULL if nothing. */
MUST_USE err *recovery_config_late_refusal(const recovery_setup *setup);
/* The settings that hold only until promotion, as options for the server's command line. The caller frees
 * them. */
char *recovery_config_options(const recovery_setup *setup);
/* Raises the configured limits that are lower than these. */
MUST_USE err *recovery_config_raise_limits(const char *data_directory, const server_limits *limits);
