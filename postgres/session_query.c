/* Queries on an open session, and libpq's results as errors. */
#include "postgres/session.h"

#include <errno.h>
#include <poll.h>
#include <string.h>

#include "base/clock.h"
#include "base/log.h"
#include "base/mem.h"
#include "base/task.h"
#include "base/text.h"

#define INSUFFICIENT_PRIVILEGE "42501"
#define DISK_FULL "53100"
#define CONFLICT_TRIES 20

/* libpq's messages span lines. */
static err *one_line_error(err_kind kind, const char *message)
{
    AUTO_FREE char *copy = str_copy(message);
    AUTO_STRINGS strings lines = {0};
    for (char *cursor = copy, *line; (line = text_next_line(&cursor));)
        strings_add(&lines, str_copy(text_trim(line)));
    AUTO_FREE char *joined = strings_join(&lines, " ");
    return err_new(kind, "%s", joined);
}

err *session_broken(const session *s)
{
    const char *complaint = PQerrorMessage(session_connection(s));
    return one_line_error(ERR_TRANSIENT, *complaint ? complaint : "the connection was lost");
}

static err *cancel_query(session *s)
{
    char ignored[256];
    PGcancel *request = PQgetCancel(session_connection(s));
    PQcancel(request, ignored, sizeof ignored);
    PQfreeCancel(request);
    return cancel_check();
}

err *session_next_result(session *s, double patience, PGresult **result)
{
    for (double heard_at = clock_elapsed(); PQisBusy(session_connection(s));) {
        if (cancel_requested())
            return cancel_query(s);
        if (poll(&(struct pollfd){.fd = PQsocket(session_connection(s)), .events = POLLIN}, 1, 50) > 0)
            heard_at = clock_elapsed();
        else if (patience > 0 && clock_elapsed() > heard_at + patience)
            return err_new(ERR_TRANSIENT, "the server has been silent for %s",
                           format_duration(patience).text);
        if (!PQconsumeInput(session_connection(s)))
            return session_broken(s);
    }
    *result = PQgetResult(session_connection(s));
    return NULL;
}

err *session_result_error(const PGresult *result)
{
    if (PQresultStatus(result) != PGRES_FATAL_ERROR && PQresultStatus(result) != PGRES_BAD_RESPONSE)
        return NULL;
    const char *message = PQresultErrorField(result, PG_DIAG_MESSAGE_PRIMARY);
    const char *state = PQresultErrorField(result, PG_DIAG_SQLSTATE);
    err_kind kind = ERR_SYSTEM;
    if (text_equal(state, INSUFFICIENT_PRIVILEGE))
        kind = ERR_DENIED;
    else if (!text_equal(PQresultErrorField(result, PG_DIAG_SEVERITY_NONLOCALIZED), "ERROR"))
        kind = ERR_TRANSIENT;
    err *e = one_line_error(kind, message ? message : PQresultErrorMessage(result));
    return text_equal(state, DISK_FULL) ? err_with_system_code(e, ENOSPC) : e;
}

/* A standby that is behind cancels at once whatever query is in the way of its replay, however brief. */
static bool lost_to_replay(const session *s, const PGresult *result)
{
    static const char *const conflicts[] = {"40001", "40P01", NULL};
    const char *state = PQresultErrorField(result, PG_DIAG_SQLSTATE);
    return state && text_among(state, conflicts) &&
           PQtransactionStatus(session_connection(s)) == PQTRANS_IDLE;
}

static err *query_once(session *s, const char *sql, const char *parameter, PGresult **rows, bool *repeatable)
{
    *repeatable = false;
    if (!PQsendQueryParams(session_connection(s), sql, parameter ? 1 : 0, NULL, &parameter, NULL, NULL, 0))
        return session_broken(s);
    AUTO_ROWS PGresult *first = NULL;
    err *e = NULL;
    for (PGresult *next = NULL; !(e = session_next_result(s, 0, &next)) && next;) {
        if (first)
            PQclear(next);
        else
            first = next;
        /* libpq would give this result for ever. */
        if (PQresultStatus(first) == PGRES_COPY_IN || PQresultStatus(first) == PGRES_COPY_OUT)
            return err_new(ERR_INVALID, "COPY to or from the client cannot be used here");
    }
    *repeatable = !e && first && lost_to_replay(s, first);
    TRY(err_first(first ? session_result_error(first) : NULL, e));
    if (rows) {
        *rows = first;
        first = NULL;
    }
    return NULL;
}

err *session_query(session *s, const char *sql, const char *parameter, PGresult **rows)
{
    for (int tries = 1;; tries++) {
        bool repeatable;
        err *e = query_once(s, sql, parameter, rows, &repeatable);
        if (!repeatable || tries == CONFLICT_TRIES)
            return e;
        log_and_free(LOG_DEBUG, err_wrap(e, "repeating a query"));
    }
}

err *session_value(session *s, const char *sql, const char *parameter, char **value)
{
    AUTO_ROWS PGresult *rows = NULL;
    TRY(session_query(s, sql, parameter, &rows));
    bool present = PQntuples(rows) > 0 && !PQgetisnull(rows, 0, 0);
    str_replace(value, present ? str_copy(PQgetvalue(rows, 0, 0)) : NULL);
    return NULL;
}

err *session_setting(session *s, const char *name, char **value)
{
    return session_value(s, "SELECT reset_val FROM pg_settings WHERE name = $1", name, value);
}

err *session_required_setting(session *s, const char *name, char **value)
{
    TRY(session_setting(s, name, value));
    if (*value)
        return NULL;
    return err_hint(
        err_new(ERR_DENIED, "role \"%s\" may not read the setting %s", PQuser(session_connection(s)), name),
        "connect as a superuser, or grant the role pg_read_all_settings");
}

err *session_is_true(session *s, const char *sql, bool *is_true)
{
    AUTO_FREE char *answer = NULL;
    TRY(session_value(s, sql, NULL, &answer));
    *is_true = text_equal(answer, "t");
    return NULL;
}

err *session_in_recovery(session *s, bool *in_recovery)
{
    return session_is_true(s, "SELECT pg_is_in_recovery()", in_recovery);
}

err *session_drop_database(session *s, uint32_t oid)
{
    AUTO_FREE char *sql = NULL;
    TRY(session_value(s, "SELECT format('DROP DATABASE %I', datname) FROM pg_database WHERE oid = $1",
                      label_of("%u", oid).text, &sql));
    return sql ? session_query(s, sql, NULL, NULL) : NULL;
}

err *session_alter_system(session *s, const char *name, const char *value)
{
    char *literal = PQescapeLiteral(session_connection(s), value, strlen(value));
    if (!literal)
        return one_line_error(ERR_INVALID, PQerrorMessage(session_connection(s)));
    AUTO_FREE char *sql = str_format("ALTER SYSTEM SET %s = %s", name, literal);
    PQfreemem(literal);
    return err_wrap(session_query(s, sql, NULL, NULL), "set %s", name);
}
