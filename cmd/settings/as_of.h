#pragma once

#include "cmd/settings/settings.h"

/* If the setting as-of is given, makes the archive one of that time, and fixes the time in the setting. */
MUST_USE err *settings_apply_as_of(settings *s);
