/* Reaching the very server that runs in a data directory. */
#pragma once

#include "postgres/control.h"
#include "postgres/postmaster.h"
#include "postgres/session.h"

/* Whether `config` or libpq's variables name a server. */
bool local_server_is_named(const connection_config *config);
/*
 * `config`, with what it leaves open of the address taken from `running`, which must outlive the result. A
 * socket directory that lacks the server's socket is replaced too. Another host's address is left as it is.
 */
connection_config local_server_address(const postmaster *running, const connection_config *config);
/*
 * Like `session_open`. If nothing names a role and the system user's fails, the directory's superusers are
 * tried.
 */
MUST_USE err *local_server_log_in(const char *data_directory, const connection_config *config, session **out);
/* The same, and where nothing names a server, postmaster.pid does. */
MUST_USE err *local_server_open(const char *data_directory, const connection_config *config, session **out);
/* Also refuses any other server, be it another cluster or this one's standby or primary. */
MUST_USE err *local_server_connect(const char *data_directory, const control *cluster,
                                   const connection_config *config, session **out);
/*
 * For a server that we have just started, whose roles and databases need not be the ones that `wanted` and
 * libpq's variables name. Tries those, and then its superusers in postgres, template1 and `spare_database`,
 * which may be NULL. Refuses any other server.
 */
MUST_USE err *local_server_enter(const char *data_directory, const connection_config *wanted,
                                 const char *spare_database, session **out);
