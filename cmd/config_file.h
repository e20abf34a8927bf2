/* The configuration file's syntax: `key = value` lines, which also covers shell and systemd environment
 * files. */
#pragma once

#include "base/buf.h"

typedef err *(*config_visitor)(void *context, const char *key, const char *value, unsigned line);

/* Messages never quote a value, which may be secret. */
MUST_USE err *config_file_parse(const buf *text, config_visitor visit, void *context);
/* Appends a line that parses back to exactly this value. */
void config_file_append(buf *text, const char *key, const char *value);
