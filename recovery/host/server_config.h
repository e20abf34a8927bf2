/* A backed-up configuration on its way into a new directory. Nothing is written until it is saved. */
#pragma once

#include "postgres/conf_overlay.h"

#define MAIN_CONFIG_FILE "postgresql.conf"
#define AUTOMATIC_CONFIG_FILE "postgresql.auto.conf"

/* Moves in the configuration that the old server kept elsewhere, and disables what names the old paths. */
MUST_USE err *server_config_relocate(const char *data_directory);

typedef struct {
    const char *data_directory;
    conf_overlay files;
    char *main_file;
    bool main_file_is_hosts; /* so it is only read */
    buf inherited;           /* every setting in force before ours, in order */
    buf automatic;           /* postgresql.auto.conf */
    strings *notes;          /* gains what the operator must know */
    bool is_preview;         /* it will never be saved */
    /* Patroni lays its own settings over the main file, and postgresql.auto.conf would outrank them. */
    bool yields_to_patroni;
} server_config;

/*
 * Loads a backup's configuration from `files`, which has it under `data_directory`. It is relocated, and
 * loses all that steered a recovery. Free `out` after a failure too.
 */
MUST_USE err *server_config_inherit(const conf_reader *files, const char *data_directory, strings *notes,
                                    server_config *out);
/* Loads the configuration of a directory on this host as it is. Free `out` after a failure too. */
MUST_USE err *server_config_open(const char *data_directory, server_config *out);

/* These two return a string that is the caller's: "" if the setting is not there. */
char *server_config_inherited(const server_config *config, const char *name);
char *server_config_current(server_config *config, const char *name);
/* Appends all that the server would read now. After ERR_NOT_FOUND, `out` lacks only what is missing. */
MUST_USE err *server_config_flatten(server_config *config, buf *out);

/* In postgresql.auto.conf. */
void server_config_set(server_config *config, const char *name, const char *value);
/* The same, but beneath Patroni's settings if the configuration yields to them. */
void server_config_adjust(server_config *config, const char *name, const char *value);
/* Sets a setting to "" if the old server had a value. */
void server_config_clear(server_config *config, const char *name);
/* Disables every line that sets it, so that it has its default. */
void server_config_unset(server_config *config, const char *name);
/* `name` is relative to the data directory. */
void server_config_put_file(server_config *config, const char *name, const buf *content);

MUST_USE err *server_config_save(server_config *config);
void server_config_free(server_config *config);
#define AUTO_SERVER_CONFIG __attribute__((cleanup(server_config_free)))
