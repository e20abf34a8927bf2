#include "postgres/base_backup.h"

#include <string.h>

#include "base/log.h"
#include "base/text.h"
#include "postgres/versions.h"

#define DATA_CORRUPTED "XX001"

static bool server_has(const base_backup *b, pg_feature feature)
{
    return version_has(session_version(replication_session(b->walsender)), feature);
}

static bool has_one_stream(const base_backup *b)
{
    return server_has(b, PG_SENDS_BACKUP_AS_ONE_STREAM);
}

/*
 * Asked for the map, an older server skips all of pg_tblspc, and so loses in-place tablespaces. Without it, a
 * server refuses locations too long for a tar header.
 */
static bool sends_map(const base_backup *b)
{
    return server_has(b, PG_SENDS_MAP_WITH_TABLESPACES);
}

static void add_to_map(base_backup *b, const base_backup_part *part)
{
    const char *escaped = server_has(b, PG_ESCAPES_BACKSLASH_IN_MAP) ? "\n\r\\" : "\n\r";
    buf *map = &b->mode->tablespace_map;
    buf_printf(map, "%u ", part->oid);
    for (const char *at = part->location; *at; at++)
        buf_printf(map, "%s%c", strchr(escaped, *at) ? "\\" : "", *at);
    buf_putc(map, '\n');
}

static err *malformed(void)
{
    return err_new(ERR_CORRUPT, "the server's answer to BASE_BACKUP is malformed");
}

/* The server names damaged pages in warnings, and their total, if above one, in the last. */
static void receive_notice(void *context, const PGresult *notice)
{
    base_backup *b = context;
    const char *message = PQresultErrorField(notice, PG_DIAG_MESSAGE_PRIMARY);
    bool is_warning = text_equal(PQresultErrorField(notice, PG_DIAG_SEVERITY_NONLOCALIZED), "WARNING");
    if (!message)
        return;
    log_line(is_warning ? LOG_WARNING : LOG_DEBUG, "server: %s", message);
    if (is_warning && strstr(message, " total checksum verification failures"))
        b->damaged_pages = strtoull(message, NULL, 10);
}

static err *read_position(const PGresult *rows, lsn *position, timeline_id *timeline)
{
    if (PQntuples(rows) != 1 || PQnfields(rows) < 2)
        return malformed();
    *timeline = (timeline_id)strtoul(PQgetvalue(rows, 0, 1), NULL, 10);
    return parse_lsn(PQgetvalue(rows, 0, 0), position);
}

static err *start(base_backup *b, bool fast)
{
    AUTO_ROWS PGresult *rows = NULL;
    AUTO_FREE char *command =
        has_one_stream(b) ? str_format("BASE_BACKUP (LABEL 'wal-c', PROGRESS, CHECKPOINT '%s', WAIT 0%s)",
                                       fast ? "fast" : "spread", sends_map(b) ? ", TABLESPACE_MAP" : "")
                          : str_format("BASE_BACKUP LABEL 'wal-c' PROGRESS %s NOWAIT", fast ? "FAST" : "");
    TRY(replication_send(b->walsender, command));
    TRY(replication_next_result(b->walsender, &rows));
    TRY(read_position(rows, &b->mode->start, &b->mode->timeline));
    TRY(replication_next_result(b->walsender, &rows));
    if (PQntuples(rows) < 1 || PQnfields(rows) < 3)
        return malformed();
    for (int i = 0; i < PQntuples(rows); i++) {
        VEC_PUSH(&b->parts, (base_backup_part){(uint32_t)strtoul(PQgetvalue(rows, i, 0), NULL, 10),
                                               str_copy(PQgetvalue(rows, i, 1))});
        b->size += strtoull(PQgetvalue(rows, i, 2), NULL, 10) * KIB;
        if (!sends_map(b) && VEC_LAST(&b->parts)->oid)
            add_to_map(b, VEC_LAST(&b->parts));
    }
    return NULL;
}

err *base_backup_start(replication *walsender, bool fast, backup_mode *mode, base_backup *out)
{
    *out = (base_backup){.walsender = walsender, .mode = mode};
    out->usual_receiver =
        PQsetNoticeReceiver(session_connection(replication_session(walsender)), receive_notice, out);
    return err_wrap(start(out, fast), "start the backup");
}

/* The server completes a backup with damaged pages, and only then reports them as an error. */
static err *read_verdict(base_backup *b)
{
    for (;;) {
        AUTO_ROWS PGresult *result = NULL;
        TRY(session_next_result(replication_session(b->walsender), 0, &result));
        if (!result)
            return NULL;
        if (text_equal(PQresultErrorField(result, PG_DIAG_SQLSTATE), DATA_CORRUPTED))
            b->damaged_pages = MAX(b->damaged_pages, 1);
        else
            TRY(session_result_error(result));
    }
}

static err *begin_part(base_backup *b)
{
    return ++b->begun <= b->parts.count ? NULL : malformed();
}

static err *between_copies(base_backup *b)
{
    AUTO_ROWS PGresult *result = NULL;
    TRY(replication_next_result(b->walsender, &result));
    b->copying = PQresultStatus(result) == PGRES_COPY_OUT;
    if (b->copying)
        return has_one_stream(b) ? NULL : begin_part(b);
    if (b->begun != b->parts.count)
        return malformed();
    TRY(read_position(result, &b->mode->finish, &b->mode->finish_timeline));
    TRY(read_verdict(b));
    b->over = true;
    return NULL;
}

err *base_backup_read(base_backup *b, const uint8_t **data, size_t *length)
{
    copy_message message;
    *length = 0;
    if (!b->copying)
        return between_copies(b);
    TRY(replication_next_message(b->walsender, 1, &message));
    b->copying = !message.ended;
    if (!message.data)
        return NULL;
    size_t tag = has_one_stream(b);
    if (tag && message.data[0] != 'd')
        return message.data[0] == 'n' ? begin_part(b) : NULL;
    *data = message.data + tag;
    *length = message.length - tag;
    return b->begun > 0 ? NULL : malformed();
}

void base_backup_free(base_backup *b)
{
    if (b->walsender)
        PQsetNoticeReceiver(session_connection(replication_session(b->walsender)), b->usual_receiver, NULL);
    VEC_EACH (part, &b->parts)
        free(part->location);
    VEC_FREE(&b->parts);
    b->walsender = NULL;
}
