#include "postgres/session_copy.h"

#include <poll.h>

#include "base/task.h"

static err *next_result(session *s, bool *has_one)
{
    AUTO_ROWS PGresult *result = NULL;
    TRY(session_next_result(s, 0, &result));
    *has_one = result != NULL;
    return result ? session_result_error(result) : NULL;
}

static err *begin_copy(session *s, const char *statement)
{
    bool has_one;
    return PQsendQueryParams(session_connection(s), statement, 0, NULL, NULL, NULL, NULL, 0)
               ? next_result(s, &has_one)
               : session_broken(s);
}

static err *end_copy(session *s)
{
    for (bool more = true; more;)
        TRY(next_result(s, &more));
    return NULL;
}

err *session_copy_out(session *s, const char *statement, sink out, uint64_t *lines)
{
    PGconn *connection = session_connection(s);
    TRY(begin_copy(s, statement));
    for (*lines = 0;;) {
        char *row = NULL;
        int length = PQgetCopyData(connection, &row, true);
        if (length < 0)
            return length == -1 ? end_copy(s) : session_broken(s);
        if (length > 0) {
            err *e = sink_write(out, row, (size_t)length);
            PQfreemem(row);
            TRY(e);
            ++*lines;
            continue;
        }
        TRY(cancel_check());
        poll(&(struct pollfd){.fd = PQsocket(connection), .events = POLLIN}, 1, 50);
        if (!PQconsumeInput(connection))
            return session_broken(s);
    }
}

static err *send_rows(void *s, const void *data, size_t length)
{
    return PQputCopyData(session_connection(s), data, (int)length) == 1 ? cancel_check() : session_broken(s);
}

err *session_copy_in(session *s, const char *statement, err *(*produce)(void *context, sink out),
                     void *context)
{
    TRY(begin_copy(s, statement));
    TRY(produce(context, (sink){send_rows, s}));
    return PQputCopyEnd(session_connection(s), NULL) == 1 ? end_copy(s) : session_broken(s);
}
