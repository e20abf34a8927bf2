/* The rows of every command that makes a server. `at` is the offset of its config_changes. */
#pragma once

#include "recovery/host/changes.h"

/* clang-format off */
#define SET_OPTIONS(at) \
    {"set", 0, OPTION_LIST, (at) + offsetof(config_changes, set), .value = "NAME=VALUE", \
     .help = "give the new server this PostgreSQL setting; may be repeated"}, \
    {"unset", 0, OPTION_LIST, (at) + offsetof(config_changes, unset), .value = "NAME", \
     .help = "leave this setting of the old server's out; may be repeated"}

#define PORT_OPTION(at) \
    {"listen-port", 0, OPTION_TEXT, (at) + offsetof(config_changes, listen_port), .value = "N|auto", \
     .help = "the new server's port, or any free one (default: the old server's)"}
/* clang-format on */
