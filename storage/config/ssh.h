/* How to reach an SFTP server. Strings are borrowed, and NULL when not set. */
#pragma once

#include "base/common.h"

typedef struct {
    unsigned port; /* 0 leaves it to ssh */
    const char *username;
    const char *password;
    const char *private_key_path;
    const char *known_hosts_path;
    const char *config_path;
} ssh_config;
