/* Getting into a server that wal-c has started on a private socket, where it trusts every connection. */
#pragma once

#include "base/buf.h"
#include "postgres/postmaster.h"
#include "postgres/session.h"

typedef struct {
    postmaster server;
    char *programs;
    char *superuser;
    char *options;      /* for every connection */
    char *any_database; /* one that takes connections */
    bool is_writable;
} way_in;

/*
 * Takes libpq's variables out of the environment. They describe production, and would lead us there or demand
 * what this server lacks. No other thread may be reading the environment.
 */
void way_in_forget_variables(void);
/* The database that `config` names, be it in a connection string, for the caller to free; NULL if none. */
char *way_in_database_of(const connection_config *config);
/* `hint` may name a role and a database to try, and `programs` may be NULL. Free `out` after a failure too.
 */
MUST_USE err *way_in_find(const char *data_directory, const connection_config *hint, const char *programs,
                          way_in *out);
/* These two are as `scratch_connect` and `scratch_run` in scratch.h. */
MUST_USE err *way_in_connect(const way_in *way, const char *database, session **out);
MUST_USE err *way_in_run(const way_in *way, const char *program, const char *database,
                         const char *const *arguments, buf *output);
void way_in_free(way_in *way);
