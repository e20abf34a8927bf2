/* A server on this host: finding its programs, and starting and stopping it. */
#pragma once

#include "base/err.h"
#include "base/mem.h"

/* Looks in `preferred` alone if that is given, else on PATH and in the usual package folders. */
MUST_USE err *server_find_programs(int major_version, const char *preferred, char **directory);

typedef struct {
    const char *programs;
    const char *data_directory;
    const char *log_path;
    const strings *hidden_variables; /* names kept out of the server's environment */
    bool is_disposable;              /* its log will be gone when an error is read */
    uint64_t log_start;              /* set by `server_start`: what the log held before is not quoted */
} managed_server;

/*
 * Where a server that we start there logs: its Debian cluster's log, or log/startup.log. The caller frees it.
 */
char *server_log_path(const char *data_directory);
/* What the user types to "start", "stop" or "restart" that server, be it a service's. The caller frees it. */
char *server_command(const char *data_directory, const char *action);

/*
 * Returns once the postmaster runs, which is before it accepts connections. `options` may be NULL. A service
 * that owns the directory (service.h) does the starting, and passes on neither them nor our environment.
 */
MUST_USE err *server_start(managed_server *s, const char *options);
/* Makes `pg_ctl restart` forget the options that the running server was started with. */
MUST_USE err *server_forget_options(const managed_server *s);
/* A fast shutdown, waited for. */
MUST_USE err *server_stop(const managed_server *s);
/* Adds the last complaints in the server's log to the error. */
MUST_USE err *server_explain(const managed_server *s, err *e);
