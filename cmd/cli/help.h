/* Help, made from the tables of commands and settings. */
#pragma once

#include <stdio.h>

#include "cmd/cli/command.h"

void help_overview(FILE *out);
void help_command(const command *c);
void help_family(const char *family);
void help_settings(void);
