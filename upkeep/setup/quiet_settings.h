/* What a copy or a branch still does without after `init` has made it a cluster of its own. */
#pragma once

#include "postgres/conf.h"
#include "postgres/session.h"

/*
 * Adds the settings in postgresql.auto.conf that recovery/configure/ writes to keep such a server quiet. The
 * file does not say who wrote a line, so an amount of memory or a list of libraries may be the user's own.
 */
MUST_USE err *quiet_settings_list(session *server, conf_settings *out);
