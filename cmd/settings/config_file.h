/* The syntaxes of configuration files. Messages never quote a value, which may be secret. */
#pragma once

#include "base/buf.h"

#define NO_BREAK_SPACE "\u00A0"

/* `value` is NULL for a list or a mapping, but JSON for a key that takes one. `line` is 0 if unknown. */
typedef err *(*config_visitor)(void *context, const char *key, const char *value, unsigned line);

/* `key = value` lines, which also covers shell and systemd environment files. */
MUST_USE err *config_file_parse(const buf *text, config_visitor visit, void *context);
/* The same, with $NAME and ${NAME} outside single quotes replaced, as in WAL-G's .env files. */
MUST_USE err *config_file_parse_dotenv(const buf *text, config_visitor visit, void *context);
/* One object. Comments and trailing commas are allowed. */
MUST_USE err *config_file_parse_json(const buf *text, config_visitor visit, void *context);
/* One mapping. */
MUST_USE err *config_file_parse_yaml(const buf *text, config_visitor visit, void *context);
/* Picks the syntax by the extension, or for JSON by the first character. */
MUST_USE err *config_file_parse_any(const char *path, const buf *text, config_visitor visit, void *context);
/* Whether its name says that WAL-G may read it too, so that it must not be rewritten as `key = value`. */
bool config_file_is_wal_gs(const char *path);

/* Whether its value may be a mapping. */
bool config_key_takes_mapping(const char *key);
/* A copy without the byte order mark, for the caller to free after a failure too. */
MUST_USE err *config_file_plain_text(const buf *text, char **out);
/* Refuses an unquoted value that was meant to be a quoted one. */
MUST_USE err *config_file_check_bare(const char *value);
/* Appends a line that parses back to exactly this value. */
void config_file_append(buf *text, const char *key, const char *value);
