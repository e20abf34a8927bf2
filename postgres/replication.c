/*
 * The replication protocol on libpq's non-blocking calls.
 *
 * Each wait polls for cancellation, and a wait for WAL also watches an eventfd, through which other threads
 * wake it. A peer that has died may leave the connection open, so after a silence we ask the server to reply,
 * and give up if it does not.
 */
#include "postgres/replication.h"

#include <endian.h>
#include <poll.h>
#include <sys/eventfd.h>

#include "base/file.h"
#include "base/task.h"
#include "base/text.h"
#include "base/wire.h"
#include "postgres/timestamp.h"
#include "postgres/versions.h"

#define SILENCE_LIMIT 60.0
#define PING_AFTER 15.0
#define WAL_MESSAGE_HEADER 25
#define KEEPALIVE_SIZE 18

struct replication {
    session *session;
    PGconn *connection;
    int wake_fd;
    char *message;            /* the last one received */
    lsn expected;             /* where the next WAL starts */
    stream_event pending_end; /* a timeline's end that came in place of a stream */
    stream_positions reported;
    double silent_for; /* seconds spent waiting since the last message */
    bool pinged;
};

static err *adopt(session *s, replication **out)
{
    int wake_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    if (wake_fd < 0) {
        err *e = err_errno("create an eventfd");
        session_close(s);
        return e;
    }
    *out = NEW(replication);
    **out = (replication){.session = s, .connection = session_connection(s), .wake_fd = wake_fd};
    return NULL;
}

err *replication_open(const connection_config *config, replication **out)
{
    session *opened = NULL;
    TRY(session_open_replication(config, &opened));
    return adopt(opened, out);
}

err *replication_open_beside(const session *s, replication **out)
{
    session *opened = NULL;
    TRY(session_open_replication_beside(s, &opened));
    return adopt(opened, out);
}

void replication_close(replication *r)
{
    if (!r)
        return;
    PQfreemem(r->message);
    session_close(r->session);
    file_close(&r->wake_fd);
    free(r);
}

session *replication_session(const replication *r)
{
    return r->session;
}

static err *result_error(const PGresult *result)
{
    static const char *const absent[] = {"42704" /* undefined_object */, "58P01" /* undefined_file */, NULL};
    static const char *const taken[] = {"42710" /* duplicate_object */, "55006" /* object_in_use */, NULL};
    const char *state = PQresultErrorField(result, PG_DIAG_SQLSTATE);
    err *e = session_result_error(result);
    if (state && text_among(state, absent))
        return err_as(ERR_NOT_FOUND, e);
    return state && text_among(state, taken) ? err_as(ERR_CONFLICT, e) : e;
}

err *replication_send(replication *r, const char *command)
{
    return PQsendQuery(r->connection, command) ? NULL : session_broken(r->session);
}

static err *next_result(replication *r, double patience, PGresult **result)
{
    rows_free(result);
    *result = NULL;
    TRY(session_next_result(r->session, patience, result));
    err *e = *result ? result_error(*result) : NULL;
    /* The connection takes the next command only once this one's results have run out. */
    while (e && *result) {
        rows_free(result);
        *result = NULL;
        err_free(session_next_result(r->session, SILENCE_LIMIT, result));
    }
    return e;
}

err *replication_next_result(replication *r, PGresult **result)
{
    return next_result(r, 0, result);
}

static err *end_copy(replication *r)
{
    bool sent = PQputCopyEnd(r->connection, NULL) == 1 && PQflush(r->connection) == 0;
    return sent ? NULL : session_broken(r->session);
}

/* Reads results until the command is over or a stream begins, and keeps the last that has a row. */
static err *collect(replication *r, PGresult **rows, bool *streaming)
{
    AUTO_ROWS PGresult *next = NULL;
    for (;;) {
        TRY(next_result(r, SILENCE_LIMIT, &next));
        *streaming = next && PQresultStatus(next) == PGRES_COPY_BOTH;
        if (!next || *streaming)
            return NULL;
        if (PQresultStatus(next) == PGRES_COPY_IN) {
            TRY(end_copy(r));
        } else if (PQntuples(next) > 0) {
            rows_free(rows);
            *rows = next;
            next = NULL;
        }
    }
}

/* Runs a command that answers with a row of at least so many columns. */
static err *ask(replication *r, const char *command, int columns, PGresult **rows)
{
    bool streaming = false;
    err *e = replication_send(r, command);
    if (!e)
        e = collect(r, rows, &streaming);
    if (!e && PQnfields(*rows) < columns)
        e = err_new(ERR_CORRUPT, "the server's answer is malformed");
    return err_wrap(e, "%s", command);
}

err *replication_show(replication *r, const char *name, char **value)
{
    AUTO_ROWS PGresult *rows = NULL;
    AUTO_FREE char *command = str_format("SHOW %s", name);
    TRY(ask(r, command, 1, &rows));
    str_replace(value, str_copy(PQgetvalue(rows, 0, 0)));
    return NULL;
}

static timeline_id timeline_in(const PGresult *rows, int column)
{
    return (timeline_id)strtoul(PQgetvalue(rows, 0, column), NULL, 10);
}

err *replication_identify(replication *r, server_identity *out)
{
    AUTO_ROWS PGresult *rows = NULL;
    AUTO_FREE char *size_text = NULL;
    uint64_t size = 0;
    TRY(ask(r, "IDENTIFY_SYSTEM", 3, &rows));
    TRY(replication_show(r, "wal_segment_size", &size_text));
    TRY(parse_size(size_text, &size));
    if (!segment_size_is_valid(size))
        return err_new(ERR_CORRUPT, "the server's wal_segment_size is %s", size_text);
    *out = (server_identity){.timeline = timeline_in(rows, 1), .segment_size = (uint32_t)size};
    TRY(parse_number(PQgetvalue(rows, 0, 0), &out->system_id));
    return parse_lsn(PQgetvalue(rows, 0, 2), &out->flushed);
}

err *replication_history(replication *r, timeline_id timeline, buf *content)
{
    AUTO_ROWS PGresult *rows = NULL;
    TRY(ask(r, label_of("TIMELINE_HISTORY %u", timeline).text, 2, &rows));
    /* Raw bytes, even where the column claims to be a bytea. */
    buf_append(content, PQgetvalue(rows, 0, 1), (size_t)PQgetlength(rows, 0, 1));
    return NULL;
}

err *replication_check_slot_name(const char *slot)
{
    if (strlen(slot) < 64 && text_consists_of(slot, "abcdefghijklmnopqrstuvwxyz0123456789_"))
        return NULL;
    return err_new(ERR_INVALID,
                   "the slot name \"%s\" is not 1 to 63 lower-case letters, digits and underscores", slot);
}

static err *ask_about_slot(replication *r, const char *verb, const char *slot, const char *rest, int columns,
                           PGresult **rows)
{
    TRY(replication_check_slot_name(slot));
    AUTO_FREE char *command = str_format("%s_REPLICATION_SLOT \"%s\"%s", verb, slot, rest);
    return ask(r, command, columns, rows);
}

err *replication_create_slot(replication *r, const char *slot, slot_lifetime lifetime)
{
    AUTO_ROWS PGresult *rows = NULL;
    static const char *const kinds[] = {[SLOT_KEPT] = " PHYSICAL RESERVE_WAL",
                                        [SLOT_TEMPORARY] = " TEMPORARY PHYSICAL RESERVE_WAL",
                                        [SLOT_PLACEHOLDER] = " TEMPORARY PHYSICAL"};
    return ask_about_slot(r, "CREATE", slot, kinds[lifetime], 1, &rows);
}

static err *read_slot_by_sql(replication *r, const char *slot, PGresult **rows)
{
    session *sql = NULL;
    TRY(err_as(ERR_DENIED, session_open_beside(r->session, NULL, &sql)));
    err *e = session_query(
        sql, "SELECT slot_type, restart_lsn, 0 FROM pg_replication_slots WHERE slot_name = $1", slot, rows);
    session_close(sql);
    return e;
}

err *replication_read_slot(replication *r, const char *slot, slot_state *out)
{
    AUTO_ROWS PGresult *rows = NULL;
    TRY(version_has(session_version(r->session), PG_HAS_READ_SLOT)
            ? ask_about_slot(r, "READ", slot, "", 3, &rows)
            : read_slot_by_sql(r, slot, &rows));
    if (PQntuples(rows) == 0 || PQgetisnull(rows, 0, 0))
        return err_new(ERR_NOT_FOUND, "the replication slot \"%s\" does not exist", slot);
    if (!text_equal(PQgetvalue(rows, 0, 0), "physical"))
        return err_new(ERR_INVALID, "the replication slot \"%s\" is a logical one", slot);
    *out = (slot_state){.timeline = timeline_in(rows, 2)};
    return PQgetisnull(rows, 0, 1) ? NULL : parse_lsn(PQgetvalue(rows, 0, 1), &out->restart);
}

err *replication_drop_slot(replication *r, const char *slot)
{
    AUTO_ROWS PGresult *rows = NULL;
    return err_ignore(ERR_NOT_FOUND, ask_about_slot(r, "DROP", slot, " WAIT", 0, &rows));
}

err *replication_drop_unused_slot(replication *r, const char *slot)
{
    AUTO_ROWS PGresult *rows = NULL;
    return err_ignore(ERR_NOT_FOUND, ask_about_slot(r, "DROP", slot, "", 0, &rows));
}

/* A stream ends with a row that names the next timeline, or with none if the server is shutting down. */
static err *read_timeline_end(const PGresult *rows, stream_event *event)
{
    if (PQnfields(rows) < 2)
        return err_new(ERR_TRANSIENT, "the server ended the stream of WAL");
    *event = (stream_event){.kind = STREAM_TIMELINE_END, .next_timeline = timeline_in(rows, 0)};
    return parse_lsn(PQgetvalue(rows, 0, 1), &event->position);
}

err *replication_start(replication *r, const char *slot, timeline_id timeline, lsn from)
{
    AUTO_BUF buf command = {0};
    AUTO_ROWS PGresult *rows = NULL;
    bool streaming = false;
    buf_puts(&command, "START_REPLICATION ");
    if (slot) {
        TRY(replication_check_slot_name(slot));
        buf_printf(&command, "SLOT \"%s\" ", slot);
    }
    buf_printf(&command, "PHYSICAL %s TIMELINE %u", format_lsn(from).text, timeline);
    r->expected = from;
    r->silent_for = 0;
    TRY(replication_send(r, command.data));
    TRY(err_wrap(collect(r, &rows, &streaming), "%s", command.data));
    return streaming ? NULL : read_timeline_end(rows, &r->pending_end);
}

void replication_wake(replication *r)
{
    eventfd_write(r->wake_fd, 1);
}

err *replication_pause(replication *r, double seconds)
{
    eventfd_t wakes = 0;
    if (poll(&(struct pollfd){r->wake_fd, POLLIN}, 1, (int)(MIN(seconds, 0.05) * 1000) + 1) > 0)
        eventfd_read(r->wake_fd, &wakes);
    return cancel_check();
}

err *replication_next_message(replication *r, double seconds, copy_message *out)
{
    *out = (copy_message){0};
    PQfreemem(r->message);
    r->message = NULL;
    double deadline = clock_elapsed() + seconds;
    for (bool over = false;;) {
        TRY(cancel_check());
        int length = PQgetCopyData(r->connection, &r->message, true);
        if (length < -1)
            return session_broken(r->session);
        if (length != 0 || over) {
            *out = (copy_message){(const uint8_t *)r->message, (size_t)MAX(length, 0), length < 0};
            return NULL;
        }
        double left = deadline - clock_elapsed();
        struct pollfd waited[] = {{PQsocket(r->connection), POLLIN}, {r->wake_fd, POLLIN}};
        struct timespec wait = {0, (long)(CLAMP(left, 0, 0.05) * 1e9)};
        ppoll(waited, COUNT_OF(waited), &wait, NULL);
        eventfd_t wakes = 0;
        over = (waited[1].revents && eventfd_read(r->wake_fd, &wakes) == 0) || left <= 0;
        if ((waited[0].revents || waited[0].fd < 0) && !PQconsumeInput(r->connection))
            return session_broken(r->session);
    }
}

static err *send_status(replication *r, bool reply_wanted)
{
    const uint64_t fields[] = {htobe64(r->reported.written), htobe64(r->reported.flushed),
                               htobe64(r->reported.applied), htobe64(timestamp_of_instant(clock_now()))};
    char message[1 + sizeof fields + 1] = {'r'};
    memcpy(message + 1, fields, sizeof fields);
    message[1 + sizeof fields] = (char)reply_wanted;
    if (PQputCopyData(r->connection, message, sizeof message) != 1 || PQflush(r->connection) != 0)
        return session_broken(r->session);
    return NULL;
}

err *replication_report(replication *r, const stream_positions *positions)
{
    r->reported = *positions;
    return r->pending_end.kind == STREAM_TIMELINE_END ? NULL : send_status(r, false);
}

/*
 * An idle server sends nothing to a client that keeps reporting, so only an unanswered ping shows a dead
 * connection.
 */
static err *check_silence(replication *r, double waited)
{
    r->silent_for += waited;
    if (r->pinged && r->silent_for > SILENCE_LIMIT)
        return err_new(ERR_TRANSIENT, "the server has been silent for %s",
                       format_duration(r->silent_for).text);
    if (r->pinged || r->silent_for < PING_AFTER)
        return NULL;
    r->pinged = true;
    r->silent_for = PING_AFTER;
    return send_status(r, true);
}

static err *decode(replication *r, const copy_message *message, stream_event *event)
{
    const uint8_t *data = message->data;
    if (data[0] == 'k' && message->length >= KEEPALIVE_SIZE) {
        *event = (stream_event){
            .kind = STREAM_KEEPALIVE, .server_end = be64toh(load_u64(data + 1)), .reply_wanted = data[17]};
        return NULL;
    }
    if (data[0] != 'w' || message->length < WAL_MESSAGE_HEADER)
        return err_new(ERR_CORRUPT, "the server sent a malformed message of type 0x%02x", data[0]);
    *event = (stream_event){.kind = STREAM_WAL,
                            .position = be64toh(load_u64(data + 1)),
                            .server_end = be64toh(load_u64(data + 9)),
                            .sent = timestamp_to_instant(be64toh(load_u64(data + 17))),
                            .data = data + WAL_MESSAGE_HEADER,
                            .length = message->length - WAL_MESSAGE_HEADER};
    if (event->position != r->expected)
        return err_new(ERR_CORRUPT, "the server sent WAL at %s where %s was due",
                       format_lsn(event->position).text, format_lsn(r->expected).text);
    r->expected += event->length;
    return NULL;
}

err *replication_receive(replication *r, double seconds, stream_event *event)
{
    *event = r->pending_end;
    r->pending_end = (stream_event){0};
    if (event->kind != STREAM_IDLE)
        return NULL;
    copy_message message;
    double began = clock_elapsed();
    TRY(replication_next_message(r, seconds, &message));
    if (message.ended) {
        AUTO_ROWS PGresult *rows = NULL;
        bool streaming = false;
        TRY(collect(r, &rows, &streaming));
        return read_timeline_end(rows, event);
    }
    if (!message.data)
        return check_silence(r, clock_elapsed() - began);
    r->silent_for = 0;
    r->pinged = false;
    return decode(r, &message, event);
}

err *replication_stop(replication *r)
{
    AUTO_ROWS PGresult *rows = NULL;
    bool streaming = r->pending_end.kind != STREAM_TIMELINE_END;
    r->pending_end = (stream_event){0};
    if (!streaming)
        return NULL;
    TRY(end_copy(r));
    /* A wake-up that is still pending ends a wait early. */
    double heard_at = clock_elapsed();
    for (copy_message message = {0}; !message.ended;) {
        TRY(replication_next_message(r, SILENCE_LIMIT, &message));
        if (message.data || message.ended)
            heard_at = clock_elapsed();
        else if (clock_elapsed() - heard_at >= SILENCE_LIMIT)
            return err_new(ERR_TRANSIENT, "the server does not end the stream of WAL");
    }
    return collect(r, &rows, &streaming);
}
