/*
 * Makes an old server's configuration fit this host, or says why it does not.
 *
 * The plan runs this on the files in the backup, and the last step runs it again on the restored ones. Three
 * rules decide what becomes of a problem:
 *
 * - It is repaired if there is exactly one safe repair, and the value is not one that the user gave.
 * - Otherwise it is refused, unless the server would run in spite of it.
 * - A directory that is not started may be meant for another host, container or mount. It gets only the
 *   repairs that suit any host. Its other problems are warnings, except for mistakes on the command line.
 */
#pragma once

#include "backup/unpack/selection.h"
#include "recovery/host/changes.h"
#include "recovery/host/corrections.h"
#include "recovery/host/findings.h"
#include "recovery/host/server_config.h"

/* The server that is being made. All of it is borrowed. */
typedef struct {
    const config_changes *changes;
    int major_version;
    const char *programs;             /* NULL searches */
    const char *old_directory;        /* of the server that the files come from; may be NULL */
    const skipped_databases *skipped; /* may be NULL */
    bool has_found_programs;          /* `programs` is what `server_find_programs` gave */
    bool is_standby;
    bool starts_here;        /* by us or by Patroni */
    bool replaces_neighbour; /* it succeeds a server on this host, whose port and log will be free */
} host_request;

typedef struct {
    host_request request;
    corrections wanted;  /* what the command line asks for, over what an earlier attempt has left */
    bool sees_only_some; /* the configuration cannot be read yet, so only what is known of it is judged */

    bool knows_programs;
    char *programs, *libraries; /* folders; NULL if this version is not installed */
    unsigned picked_port;
    int port_claim; /* while `picked_port` is set, keeps other runs from picking it */

    /* Of the last check. */
    host_findings findings;
    unsigned port; /* 0 if unknown */
} host_fit;

/* Fails if the changes are malformed. Free `out` after a failure too. */
MUST_USE err *host_fit_begin(const host_request *request, const char *data_directory, host_fit *out);
/* Looks for PostgreSQL's programs. A check does it if need be; calling this lets it overlap other work. */
void host_fit_find_programs(host_fit *fit);
/* Makes the changes that the user wants. */
void host_fit_apply(const host_fit *fit, server_config *config);
/* Repairs the configuration, and replaces the findings. A refusal is only one of those. */
MUST_USE err *host_fit_check(host_fit *fit, server_config *config);
void host_fit_free(host_fit *fit);
