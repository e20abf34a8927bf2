#include "backup/source/connection_pool.h"

#include "base/clock.h"
#include "base/log.h"
#include "base/task.h"
#include "base/text.h"
#include "postgres/server_files.h"

#define ATTEMPTS 10
#define OUTAGE_SECONDS 30.0
#define LONGEST_PAUSE_SECONDS 30.0
#define SLOTS_ALWAYS_LEFT 3

#define IDENTITY_SQL                                                                                         \
    "SELECT system_identifier || ' ' || date_part('epoch', pg_postmaster_start_time()) FROM "                \
    "pg_control_system()"

/* What the server has free, and what the role may still open. */
#define ROOM_SQL                                                                                             \
    "SELECT current_setting('max_connections')::int - "                                                      \
    "current_setting('superuser_reserved_connections')::int "                                                \
    "  - coalesce(current_setting('reserved_connections', true)::int, 0) "                                   \
    "  - (SELECT sum(numbackends) FROM pg_stat_database WHERE datid <> 0), "                                 \
    "(SELECT rolconnlimit - (SELECT count(*) FROM pg_stat_activity WHERE usename = rolname) FROM pg_roles "  \
    "  WHERE rolname = session_user AND rolconnlimit >= 0 AND NOT rolsuper)"

struct connection_pool {
    const session *server;
    char *identity;
    unsigned limit;

    pthread_mutex_t lock; /* guards all below */
    pthread_cond_t changed;
    VEC(session *) idle;
    unsigned open;          /* those being opened included */
    double pause, next_try; /* after a refusal */
    double down_since;      /* 0 unless no session could be opened, and none is left */
    bool warned;
};

static err *choose_limit(session *server, unsigned wanted, bool insists, unsigned *limit)
{
    AUTO_ROWS PGresult *rows = NULL;
    TRY(session_query(server, ROOM_SQL, NULL, &rows));
    long free_slots = strtol(PQgetvalue(rows, 0, 0), NULL, 10);
    long room = insists ? free_slots - SLOTS_ALWAYS_LEFT : free_slots / 2;
    if (!PQgetisnull(rows, 0, 1))
        room = MIN(room, strtol(PQgetvalue(rows, 0, 1), NULL, 10));
    *limit = (unsigned)CLAMP(room, 1, (long)wanted);
    if (insists && *limit < wanted)
        log_warning("using %u connections rather than %u, since the server has no room for more", *limit,
                    wanted);
    return NULL;
}

err *connection_pool_new(session *server, unsigned wanted, bool insists, connection_pool **out)
{
    connection_pool made = {
        .server = server, .lock = PTHREAD_MUTEX_INITIALIZER, .changed = PTHREAD_COND_INITIALIZER};
    TRY(choose_limit(server, wanted, insists, &made.limit));
    TRY(session_value(server, IDENTITY_SQL, NULL, &made.identity));
    *out = NEW(connection_pool);
    **out = made;
    return NULL;
}

unsigned connection_pool_limit(const connection_pool *p)
{
    return p->limit;
}

static err *open_connection(const connection_pool *p, session **connection)
{
    AUTO_FREE char *identity = NULL;
    TRY(session_open_beside(p->server, NULL, connection));
    TRY(session_value(*connection, IDENTITY_SQL, NULL, &identity));
    if (!text_equal(identity, p->identity))
        return err_hint(
            err_new(ERR_CONFLICT, "the server was restarted, or its address leads to several servers"),
            "try again, and connect to the server itself rather than to a load balancer");
    return server_files_prepare(*connection);
}

/* While other sessions work, a refusal only slows us down. */
static err *note_refusal(connection_pool *p, err *e)
{
    double now = clock_elapsed();
    if (p->open == 0 && p->down_since == 0)
        p->down_since = now;
    if (!err_is(e, ERR_TRANSIENT) || (p->open == 0 && now - p->down_since > OUTAGE_SECONDS))
        return e;
    if (now >= p->next_try)
        p->pause = CLAMP(2 * p->pause, 0.1, p->open == 0 ? 1 : LONGEST_PAUSE_SECONDS);
    p->next_try = now + p->pause;
    log_line(p->warned ? LOG_DEBUG : LOG_WARNING, "no further connection for now: %s", err_message(e));
    p->warned = true;
    err_free(e);
    return NULL;
}

/* Called under the lock, which it lets go of meanwhile. `*connection` stays NULL after a passing failure. */
static err *add_connection(connection_pool *p, session **connection)
{
    p->open++;
    pthread_mutex_unlock(&p->lock);
    err *e = open_connection(p, connection);
    if (e) {
        session_close(*connection);
        *connection = NULL;
    }
    pthread_mutex_lock(&p->lock);
    if (!e) {
        p->pause = p->down_since = 0;
        return NULL;
    }
    p->open--;
    return note_refusal(p, e);
}

static err *acquire(connection_pool *p, session **connection)
{
    err *e = NULL;
    pthread_mutex_lock(&p->lock);
    while (!e && !*connection && !(e = cancel_check())) {
        if (p->idle.count > 0)
            *connection = p->idle.items[--p->idle.count];
        else if (p->open < p->limit && clock_elapsed() >= p->next_try)
            e = add_connection(p, connection);
        else
            wait_briefly(&p->changed, &p->lock, 0.05);
    }
    pthread_mutex_unlock(&p->lock);
    return e;
}

static void release(connection_pool *p, session *connection, bool usable)
{
    if (!usable)
        session_close(connection);
    pthread_mutex_lock(&p->lock);
    if (usable)
        VEC_PUSH(&p->idle, connection);
    else
        p->open--;
    pthread_cond_signal(&p->changed);
    pthread_mutex_unlock(&p->lock);
}

err *connection_pool_run(connection_pool *p, err *(*use)(session *connection, void *context), void *context)
{
    for (int attempt = 1;; attempt++) {
        session *connection = NULL;
        TRY(acquire(p, &connection));
        err *e = use(connection, context);
        release(p, connection, !e || PQtransactionStatus(session_connection(connection)) == PQTRANS_IDLE);
        if (!err_is(e, ERR_TRANSIENT) || attempt == ATTEMPTS)
            return e;
        log_and_free(LOG_WARNING, err_wrap(e, "repeating a read on another connection"));
        /* Whatever broke this connection has likely broken the idle ones too. */
        connection_pool_close_idle(p);
        TRY(cancel_sleep(0.1 * (attempt - 1)));
    }
}

void connection_pool_close_idle(connection_pool *p)
{
    pthread_mutex_lock(&p->lock);
    VEC_EACH (connection, &p->idle)
        session_close(*connection);
    p->open -= (unsigned)p->idle.count;
    VEC_FREE(&p->idle);
    pthread_mutex_unlock(&p->lock);
}

void connection_pool_free(connection_pool *p)
{
    if (!p)
        return;
    connection_pool_close_idle(p);
    free(p->identity);
    free(p);
}
