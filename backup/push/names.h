/* Asking each database what its relations are called. */
#pragma once

#include "backup/format/index.h"
#include "postgres/session.h"

/* A database that cannot be asked is left out. Another thread may be using `server` meanwhile. */
MUST_USE err *names_store(archive *a, const char *backup, const session *server,
                          const index_items *databases);
