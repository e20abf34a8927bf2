/* Pointing a running server on this host at an archive. */
#pragma once

#include "archive/predecessor.h"
#include "postgres/conf.h"
#include "postgres/session.h"

typedef struct {
    connection_config connection;
    const char *data_directory; /* helps to find the server; may be NULL */
    const char *settings_path;
    /* Gives what to save there. It is called once the archive is the server's, and may write to it. */
    err *(*make_settings)(void *context, buf *out);
    void *context;
    const char *previous_location;    /* the other archive that the server writes to now; NULL if none */
    bool inherits_hooks;              /* its commands were copied from another cluster's configuration */
    const predecessor *upgraded_from; /* recorded if it has a location */
    bool unrelated;                   /* removes such a record */
    double archive_timeout;           /* seconds; 0 keeps the server's own, if it has one */
    bool force;                       /* replace another archiver or archive */
} init_request;

typedef struct {
    char *data_directory;
    char *archive_command;
    char *replaced_command; /* NULL unless another archiver was replaced */
    unsigned archive_timeout;
    bool needs_restart;
    conf_settings quiet; /* settings left from its time as a copy or a branch */
} init_result;

typedef struct {
    char *data_directory, *archive_command;
    cluster_identity cluster;
    int major_version;
    lsn position; /* of its WAL */
} server_facts;

/* Also refuses a server that is not this host's and this user's. Always free `out`. */
MUST_USE err *init_identify(const init_request *request, server_facts *out);
void server_facts_free(server_facts *facts);

/*
 * For a server that `init_identify` has accepted. Changes neither the file nor the server unless the archive
 * can be written. Always free `out`.
 */
MUST_USE err *init_archiving(archive *a, const init_request *request, init_result *out);
void init_result_free(init_result *result);
