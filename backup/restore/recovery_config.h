/* The settings with which a restored directory recovers, and then lives as the cluster or as a copy. */
#pragma once

#include "backup/restore/plan.h"

/* `expected_heads` may be NULL. Adds what does not come back to `notes`. */
MUST_USE err *recovery_config_write(const archive *a, const restore_request *request,
                                    const recovery_plan *plan, const char *data_directory,
                                    const char *expected_heads, strings *notes);
/* The value of recovery_target_timeline. */
label recovery_timeline_setting(const recovery_plan *plan);
