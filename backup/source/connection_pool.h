/* Sessions that read one server's files. They open as needed and are replaced if broken. Thread-safe. */
#pragma once

#include "postgres/session.h"

typedef struct link_pool link_pool;

/*
 * Opens at most `wanted` sessions beside `server`, and fewer where the server has little room: they take half
 * of its free connection slots or, if the user `insists` on the number, all but a few.
 */
MUST_USE err *link_pool_new(session *server, unsigned wanted, bool insists, link_pool **out);
unsigned link_pool_limit(const link_pool *p);
/* Calls `use` with a session, and again with another for as long as ERR_TRANSIENT seems worth repeating. */
MUST_USE err *link_pool_run(link_pool *p, err *(*use)(session *link, void *context), void *context);
void link_pool_close_idle(link_pool *p);
/* Accepts NULL. */
void link_pool_free(link_pool *p);
