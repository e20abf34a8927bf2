/* What help, the manual and completion say of commands and options. Returned strings are the caller's. */
#pragma once

#include "cmd/cli/command.h"

#define PROGRAM_PURPOSE "keeps the durable copy of a PostgreSQL cluster in S3 or a directory"

typedef VEC(const option *) option_list;

/* The parser takes this flag itself. */
extern const option config_option;
extern const char settings_introduction[];

/* The command's arguments and options that are not hidden, --json included. */
option_list described_options(const command *c);
/* The settings that matter to it, and --config. */
option_list described_settings(const command *c);

/* "wal-c restore DIR [OPTIONS]" */
char *describe_usage(const command *c);
/* "-D, --pgdata DIR" */
char *describe_form(const option *o);
/* Its help, with its default. */
char *describe_meaning(const option *o);
