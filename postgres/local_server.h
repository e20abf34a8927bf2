/* Reaching the very server that runs in a data directory. */
#pragma once

#include "postgres/control.h"
#include "postgres/session.h"

/* Whether `config` or libpq's variables name a server. */
bool local_server_is_named(const connection_config *config);
/* Where they do not, postmaster.pid does. */
MUST_USE err *local_server_open(const char *data_directory, const connection_config *config, session **out);
/* Also refuses any other server, be it another cluster or this one's standby or primary. */
MUST_USE err *local_server_connect(const char *data_directory, const control *cluster,
                                   const connection_config *config, session **out);
