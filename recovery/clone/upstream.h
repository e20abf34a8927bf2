/* How a clone will reach its source. */
#pragma once

#include "postgres/session.h"

/* A connection string for the very address and role of `s`, with the password if one was used. The caller
 * frees it. */
char *upstream_conninfo(const session *s);
