#include "recovery/promote/apply_delay.h"

#include "base/log.h"
#include "base/mem.h"
#include "base/task.h"
#include "base/text.h"

#define SETTING "recovery_min_apply_delay"
#define PUT_BACK_SECONDS 10

err *apply_delay_read(session *server, apply_delay *out)
{
    AUTO_ROWS PGresult *rows = NULL;
    *out = (apply_delay){0};
    TRY(session_query(server,
                      "SELECT current_setting(name), sourcefile LIKE '%/postgresql.auto.conf' "
                      "FROM pg_settings WHERE name = '" SETTING "' AND setting <> '0'",
                      NULL, &rows));
    if (PQntuples(rows) > 0)
        *out = (apply_delay){str_copy(PQgetvalue(rows, 0, 0)), text_equal(PQgetvalue(rows, 0, 1), "t")};
    return NULL;
}

static err *reload(session *server)
{
    return session_query(server, "SELECT pg_reload_conf()", NULL, NULL);
}

static err *lift(session *server, apply_delay *delay)
{
    bool is_fixed = false;
    TRY(session_is_true(server, "SELECT source = 'command line' FROM pg_settings WHERE name = '" SETTING "'",
                        &is_fixed));
    if (is_fixed)
        return err_new(ERR_INVALID, "the server's command line sets it");
    err *e = session_alter_system(server, SETTING, "0");
    delay->is_lifted = !e || err_is(e, ERR_CANCELLED);
    TRY(e);
    log_info("setting its " SETTING " of %s aside, so that it replays all that the archive holds",
             delay->value);
    return reload(server);
}

err *apply_delay_lift(session *server, apply_delay *delay)
{
    if (!delay->value || delay->is_lifted)
        return NULL;
    return err_hint(err_wrap(lift(server, delay), "its " SETTING " of %s holds commits back", delay->value),
                    "set it to 0 where the server is configured, reload or restart it, and promote it again");
}

typedef struct {
    session *server;
    const apply_delay *delay;
} reversal;

/* An interrupted query may have left the first session unusable. */
static err *put_back(void *argument)
{
    const reversal *r = argument;
    session *server = NULL;
    TRY(session_open_beside(r->server, NULL, &server));
    err *e = r->delay->is_in_auto_conf ? session_alter_system(server, SETTING, r->delay->value)
                                       : session_query(server, "ALTER SYSTEM RESET " SETTING, NULL, NULL);
    if (!e)
        e = reload(server);
    session_close(server);
    return e;
}

void apply_delay_end(session *server, apply_delay *delay)
{
    if (delay->is_lifted)
        log_and_free(LOG_WARNING,
                     err_wrap(run_shielded(PUT_BACK_SECONDS, put_back, &(reversal){server, delay}),
                              "set " SETTING " back to %s", delay->value));
    str_replace(&delay->value, NULL);
}
