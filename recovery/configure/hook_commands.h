/* archive_command and restore_command as we write them. They hold no secrets. The caller frees them. */
#pragma once

#include "base/common.h"

/* Seconds. It bounds what a quiet database loses with its node. */
#define DEFAULT_ARCHIVE_TIMEOUT 60

typedef struct {
    const char *data_directory; /* settings inside it are named relative to it; may be NULL */
    const char *settings_path;
    const char *location; /* if not NULL, no variable in the server's environment can redirect the hooks */
    const char *branch;   /* likewise */
    bool accept_gap;
    const char *without; /* for --without-archive; may be NULL */
} hook_setup;

char *archive_command_for(const hook_setup *setup);
/* `options` is trusted, and may be NULL. */
char *restore_command_for(const hook_setup *setup, const char *options);
/* What such a command gives this flag; NULL if nothing, or if the command is not ours. */
char *hook_option(const char *command, const char *flag);
/* The same for --config, as an absolute path. */
char *hook_settings_path(const char *command, const char *data_directory);
/* Whether the command runs our wal-push and nothing else, so that replacing it drops nobody's archiver. */
bool archive_command_is_ours(const char *command);
