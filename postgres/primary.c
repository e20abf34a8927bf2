#include "postgres/primary.h"

#include <inttypes.h>
#include <string.h>

#include "base/mem.h"
#include "base/text.h"
#include "base/units.h"
#include "postgres/session.h"

#define DUPLICATE_OBJECT "42710"

static char *as_conninfo(const char *given)
{
    return strchr(given, '=') || strstr(given, "://") ? str_copy(given) : str_format("host=%s", given);
}

static void append_escaped(buf *out, const char *text, const char *special)
{
    for (; *text; text++) {
        if (strchr(special, *text))
            buf_putc(out, '\\');
        buf_putc(out, *text);
    }
}

static void append_option(buf *conninfo, const char *keyword, const char *value)
{
    const char *quote = *value && !strpbrk(value, " \t\n'\\") ? "" : "'";
    buf_printf(conninfo, "%s%s=%s", conninfo->length ? " " : "", keyword, quote);
    append_escaped(conninfo, value, "'\\");
    buf_puts(conninfo, quote);
}

err *primary_conninfo_prepare(const char *given, const char *password_file, buf *conninfo, buf *password_line)
{
    AUTO_FREE char *text = as_conninfo(given);
    /* libpq's complaint may quote the password. */
    PQconninfoOption *options = PQconninfoParse(text, NULL);
    if (!options)
        return err_hint(err_new(ERR_INVALID, "the primary's connection string is malformed"),
                        "write it like \"host=db1 port=5432 user=replicator\"");
    for (const PQconninfoOption *option = options; option->keyword; option++) {
        if (option->val && !text_equal(option->keyword, "password")) {
            append_option(conninfo, option->keyword, option->val);
        } else if (option->val) {
            buf_puts(password_line, "*:*:*:*:");
            append_escaped(password_line, option->val, ":\\");
            buf_putc(password_line, '\n');
        }
    }
    PQconninfoFree(options);
    if (password_line->length > 0)
        append_option(conninfo, "passfile", password_file);
    return NULL;
}

err *primary_check_slot_name(const char *slot)
{
    if (*slot && strlen(slot) < 64 && !slot[strspn(slot, "abcdefghijklmnopqrstuvwxyz0123456789_")])
        return NULL;
    return err_new(ERR_INVALID,
                   "the slot name \"%s\" is not 1 to 63 lower-case letters, digits and underscores", slot);
}

static err *ask(PGconn *connection, const char *command, uint64_t *first_value)
{
    AUTO_ROWS PGresult *rows = PQexec(connection, command);
    if (PQresultStatus(rows) == PGRES_TUPLES_OK && PQntuples(rows) > 0) {
        *first_value = strtoull(PQgetvalue(rows, 0, 0), NULL, 10);
        return NULL;
    }
    const char *message = PQresultErrorField(rows, PG_DIAG_MESSAGE_PRIMARY);
    return err_new(text_equal(PQresultErrorField(rows, PG_DIAG_SQLSTATE), DUPLICATE_OBJECT) ? ERR_CONFLICT
                                                                                            : ERR_SYSTEM,
                   "%s: %s", command, message ? message : "the connection was lost");
}

static err *prepare(PGconn *connection, uint64_t system_id, const char *slot, server_limits *limits)
{
    const char *complaint = PQerrorMessage(connection);
    uint64_t value = 0;
    if (PQstatus(connection) != CONNECTION_OK)
        return err_new(ERR_TRANSIENT, "%.*s", (int)strcspn(complaint, "\n"), complaint);
    TRY(ask(connection, "IDENTIFY_SYSTEM", &value));
    if (value != system_id)
        return err_new(ERR_INVALID,
                       "it is another cluster: its system identifier is %" PRIu64 ", not %" PRIu64, value,
                       system_id);
    for (size_t i = 0; i < LIMIT_COUNT; i++) {
        TRY(ask(connection, label_of("SHOW %s", limit_name(i)).text, &value));
        limits->values[i] = (uint32_t)value;
    }
    if (!slot)
        return NULL;
    AUTO_FREE char *command = str_format("CREATE_REPLICATION_SLOT \"%s\" PHYSICAL RESERVE_WAL", slot);
    return err_ignore(ERR_CONFLICT, ask(connection, command, &value));
}

err *primary_prepare(const char *given, uint64_t system_id, const char *slot, server_limits *limits)
{
    AUTO_FREE char *text = as_conninfo(given);
    PGconn *connection = PQconnectdbParams((const char *[]){"connect_timeout", "dbname", "replication", NULL},
                                           (const char *[]){"10", text, "true", NULL}, true);
    err *e = prepare(connection, system_id, slot, limits);
    PQfinish(connection);
    return err_wrap(e, "the primary");
}
