/* A scratch server's private directory, and removing those that killed commands have left. */
#pragma once

#include <sys/types.h>

#include "base/err.h"

/* The first argument with which the program is a sweeper. The second is the directory. */
#define SCRATCH_SWEEPER_WORD "--sweep-scratch"

typedef struct {
    char *path;
    char *data; /* the server's data directory, inside it */
    int lock_fd;
    pid_t sweeper; /* 0 if there is none */
} scratch_directory;

/* First removes this user's abandoned ones from `parent`, with their servers. Failure leaves `out` empty. */
MUST_USE err *scratch_directory_open(const char *parent, const char *command, scratch_directory *out);
/* Starts a process that removes the directory, with its server, if this one is killed. */
void scratch_directory_start_sweeper(scratch_directory *scratch);
/* That process's work: waits until the directory's command has ended, and removes what it has left. */
MUST_USE err *scratch_directory_sweep(const char *path);
/* Stops the server and removes everything, even after an interrupt. */
MUST_USE err *scratch_directory_close(scratch_directory *scratch);
