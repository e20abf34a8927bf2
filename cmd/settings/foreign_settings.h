/* Names that are no setting of ours: which of them can be ignored, and why the rest are refused. */
#pragma once

#include "base/err.h"

/* These take a name in capitals, with underscores. */

/* Whether it is a setting of WAL-G, or of the tools around it, that we ignore or refuse by name. */
bool foreign_setting_is_known(const char *variable);
/* For one that is known: NULL if ignoring it is harmless. `typed` is how the user spelled it. */
MUST_USE err *foreign_setting_refuse(const char *variable, const char *typed);
