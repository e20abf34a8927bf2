/* Sessions that read one server's files. They open as needed and are replaced if broken. Thread-safe. */
#pragma once

#include "postgres/session.h"

typedef struct connection_pool connection_pool;

/*
 * Opens at most `wanted` sessions beside `server`, and fewer where the server has little room: they take half
 * of its free connection slots or, if the user `insists` on the number, all but a few.
 */
MUST_USE err *connection_pool_new(session *server, unsigned wanted, bool insists, connection_pool **out);
unsigned connection_pool_limit(const connection_pool *p);
/* Calls `use` with a session, and again with another for as long as ERR_TRANSIENT seems worth repeating. */
MUST_USE err *connection_pool_run(connection_pool *p, err *(*use)(session *connection, void *context),
                                  void *context);
void connection_pool_close_idle(connection_pool *p);
/* Accepts NULL. */
void connection_pool_free(connection_pool *p);
