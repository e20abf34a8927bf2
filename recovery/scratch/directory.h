/* A scratch server's private directory, and removing those that killed commands have left. */
#pragma once

#include "base/err.h"

typedef struct {
    char *path;
    char *data; /* the server's data directory, inside it */
    int lock_fd;
} scratch_directory;

/* First removes this user's abandoned ones from `parent`, with their servers. Failure leaves `out` empty. */
MUST_USE err *scratch_directory_open(const char *parent, const char *command, scratch_directory *out);
/* Stops the server and removes everything, even after an interrupt. */
MUST_USE err *scratch_directory_close(scratch_directory *scratch);
