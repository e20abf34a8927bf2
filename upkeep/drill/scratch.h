/* A drill's private directory, and removing those that killed drills have left. */
#pragma once

#include "base/err.h"

typedef struct {
    char *path;
    char *data; /* the copy's data directory, inside it */
    int lock_fd;
} drill_scratch;

/* First removes this user's abandoned ones from `parent`, with their servers. Failure leaves `out` empty. */
MUST_USE err *drill_scratch_open(const char *parent, drill_scratch *out);
/* Stops the copy's server and removes everything, even after an interrupt. */
MUST_USE err *drill_scratch_close(drill_scratch *scratch);
