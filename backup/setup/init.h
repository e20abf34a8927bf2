/* Pointing a running server on this host at an archive. */
#pragma once

#include "archive/archive.h"
#include "postgres/session.h"

typedef struct {
    connection_config connection;
    const char *data_directory; /* helps to find the server; may be NULL */
    const char *settings_path;
    const buf *settings;           /* what to save there */
    const char *previous_location; /* the archive that the file names now; NULL if none */
    double archive_timeout;        /* seconds; 0 keeps the server's own, if it has one */
    bool force;                    /* replace another archiver or archive */
} init_request;

typedef struct {
    char *data_directory;
    char *archive_command;
    char *replaced_command; /* NULL unless another archiver was replaced */
    unsigned archive_timeout;
    bool needs_restart;
} init_result;

/* Changes neither the file nor the server unless the archive can be written. Always free `out`. */
MUST_USE err *init_archiving(archive *a, const init_request *request, init_result *out);
void init_result_free(init_result *result);
