/* The command line. Flags may stand anywhere, also before the command's name. */
#pragma once

#include "cmd/cli/command.h"

typedef struct {
    const command *command; /* NULL if none was named or recognised */
    const char *config_file;
    const char *topic; /* without a command: "settings", or a family of commands */
    bool wants_help, wants_version;
    strings owned;
} command_line;

/* Fills in `call` as far as it can, even when it fails. */
MUST_USE err *parse_command_line(int argc, char **argv, command_line *line, invocation *call);
