/*
 * What a running server says of itself, for comparing it with its archive.
 *
 * A role may be allowed replication connections, SQL sessions or both, and each tells things that the other
 * cannot. So either will do, and what needs the missing one stays unknown.
 */
#pragma once

#include "postgres/history.h"
#include "postgres/replication.h"

/* The one that `server` is connected to, or that `connection` names, or else the data directory's. */
typedef struct {
    connection_config connection;
    const char *data_directory; /* may be NULL */
    session *server;            /* may be NULL; is borrowed */
} watched_server;

bool watched_server_is_named(const watched_server *server);

typedef struct {
    label last_archived; /* a file's name; empty if none is known */
    label failing_on;    /* likewise, if its last attempt failed */
    double idle_seconds; /* since its last success, or since the server started */
    double timeout;      /* archive_timeout; 0 if archive_mode is off */
} archiver_view;

typedef struct {
    label name;
    bool is_active;
    lsn restart;     /* where the WAL that it holds begins; 0 if it holds none */
    bool is_bloated; /* it holds more than max_wal_size */
} slot_view;
typedef VEC(slot_view) slot_views;

typedef struct {
    replication *walsender; /* one of these two may be NULL */
    session *sql;
    bool owns_sql;

    server_identity identity; /* without `walsender`, a standby's timeline is that of its last restartpoint */
    bool is_standby;
    history history;        /* empty without `walsender` */
    archiver_view archiver; /* zeros without `sql` */
    slot_views slots;       /* empty without `sql` */
} server_view;

/* `slot` names one more slot that is wal-c's, or is NULL. Free `out` after a failure too. */
MUST_USE err *server_view_open(const watched_server *server, const char *slot, server_view *out);
void server_view_free(server_view *view);

/*
 * The value of ROLE_SETTING, or NULL. Without `sql`, this leaves an error in the log of a server that has
 * none.
 */
MUST_USE err *server_view_role(const server_view *view, char **role);
/* How far it has flushed by now. */
MUST_USE err *server_view_position(const server_view *view, lsn *flushed);
/* Appends wal-c's slots as they are now. It needs `sql`. */
MUST_USE err *server_view_slots(const server_view *view, const char *slot, slot_views *out);
/* Whether the file is known to be waiting for the archiver, which only a privileged role can see. */
bool server_view_has_ready(const server_view *view, const char *name);
