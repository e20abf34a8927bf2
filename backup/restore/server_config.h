/* Making a backed-up configuration fit its new directory and host. */
#pragma once

#include "base/buf.h"
#include "base/mem.h"

/* Moves in the configuration that the old server kept elsewhere, and disables what names the old paths. */
MUST_USE err *server_config_relocate(const char *data_directory, bool replace_existing);

typedef struct {
    const char *data_directory;
    buf inherited;  /* every setting in force before ours, in order */
    buf automatic;  /* postgresql.auto.conf */
    strings *notes; /* gains what the operator must know */
} server_config;

/* Relocates the configuration and loads it. Free `out` after a failure too. */
MUST_USE err *server_config_load(const char *data_directory, strings *notes, server_config *out);
/* Turns TLS off if its files are not on this host. */
void server_config_check_certificate(server_config *config);
/* The caller frees it. "" if the setting is not there. */
char *server_config_inherited(const server_config *config, const char *name);
void server_config_set(server_config *config, const char *name, const char *value);
/* Sets a setting to "" if the old server had a value. */
void server_config_clear(server_config *config, const char *name);
MUST_USE err *server_config_save(const server_config *config);
void server_config_free(server_config *config);
