/* postgresql.conf and its relatives as text. */
#pragma once

#include "base/buf.h"
#include "base/mem.h"

/* Where configuration files come from. */
typedef struct {
    err *(*read)(void *context, const char *path, buf *content);
    err *(*list)(void *context, const char *directory, strings *files); /* sorted, without directories */
    void *context;
    bool reaches_this_host; /* an absolute path that it cannot read may be looked for here */
} conf_reader;
extern const conf_reader conf_local_files;

/*
 * Appends a file to `out` with every include directive replaced by what it includes, and adds the path of
 * each file and directory read to `sources`, which may be NULL. Also serves pg_hba.conf and pg_ident.conf.
 * After ERR_NOT_FOUND, `out` has everything but what is missing.
 */
MUST_USE err *conf_flatten(const char *path, buf *out, strings *sources);
MUST_USE err *conf_flatten_from(const conf_reader *from, const char *path, buf *out, strings *sources);

/*
 * In pg_hba.conf or pg_ident.conf, replaces each @file, relative to `directory`, with the names it lists.
 * One that is empty or cannot be read stays as it is.
 */
MUST_USE err *conf_inline_name_lists(const conf_reader *from, buf *text, const char *directory);

/* The settings that tie a configuration to the paths of one installation. NULL-terminated. */
extern const char *const conf_location_settings[];
/* The settings that steer one recovery. A server that wal-c makes inherits none of them. NULL-terminated. */
extern const char *const conf_recovery_settings[];

typedef struct {
    char *name, *value;
} conf_setting;
/* Each name is there once. Like the server, these functions ignore its case. */
typedef VEC(conf_setting) conf_settings;

/* Adds what the text sets, so that the last value of each setting remains. */
void conf_parse(const buf *text, conf_settings *out);
/* NULL if it is not there. */
const conf_setting *conf_settings_find(const conf_settings *settings, const char *name);
/* Copies both. `value` may be NULL. */
void conf_settings_put(conf_settings *settings, const char *name, const char *value);
void conf_settings_free(conf_settings *settings);
#define AUTO_CONF_SETTINGS __attribute__((cleanup(conf_settings_free)))
/* The length of the setting's name that the text starts with; 0 if it starts with none. */
size_t conf_name_length(const char *text);

/* The last value that the text gives the setting, for the caller to free; NULL if it gives none. */
char *conf_value(const buf *text, const char *name);
/* Turns the lines that set any of the NULL-terminated `names` into comments. True if there were any. */
bool conf_comment_out(buf *text, const char *const *names);
void conf_remove(buf *text, const char *name);
/* Appends a line on which `value` stays text, whatever it holds. */
void conf_append(buf *text, const char *name, const char *value);

/* One word of archive_command or restore_command: safe from the shell and from % substitution. */
char *conf_command_word(const char *text);
