/* Editing postgresql.auto.conf under a running server. */
#pragma once

#include "base/buf.h"

/* Replaces the file with what `edit` makes of its text, and leaves that in `out`. `edit` may be repeated. */
MUST_USE err *automatic_config_edit(const char *data_directory, void (*edit)(buf *text, void *context),
                                    void *context, buf *out);
