#include "postgres/primary.h"

#include <inttypes.h>
#include <string.h>

#include "base/mem.h"
#include "base/text.h"

static char *as_conninfo(const char *given)
{
    if (strchr(given, '=') || strstr(given, "://"))
        return str_copy(given);
    /* More than one colon is an IPv6 address, and a leading @ an abstract socket. */
    const char *colon = strchr(given, ':');
    bool is_authority =
        (colon && !strchr(colon + 1, ':')) || *given == '[' || (*given != '@' && strchr(given, '@'));
    return str_format("%s%s", is_authority && *given != '/' ? "postgresql://" : "host=", given);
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

static bool names_service(const PQconninfoOption *options)
{
    for (; options->keyword; options++)
        if (text_equal(options->keyword, "service") && options->val)
            return true;
    return getenv("PGSERVICE") != NULL;
}

/* The server will not have our environment, and must reach the same primary as we do, as the same user. */
static const char *value_in_force(const PQconninfoOption *option, bool has_service)
{
    /* A service's values beat the environment, and would not if these were spelled out. */
    bool inherits = option->envvar && has_service == text_equal(option->keyword, "service") &&
                    !text_equal(option->keyword, "dbname");
    return option->val || !inherits ? option->val : getenv(option->envvar);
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
        const char *value = value_in_force(option, names_service(options));
        if (value && !text_equal(option->keyword, "password")) {
            append_option(conninfo, option->keyword, value);
        } else if (value && *value) {
            buf_puts(password_line, "*:*:*:*:");
            append_escaped(password_line, value, ":\\");
            buf_putc(password_line, '\n');
        }
    }
    PQconninfoFree(options);
    if (password_line->length > 0)
        append_option(conninfo, "passfile", password_file);
    return NULL;
}

static err *read_limits(replication *primary, server_limits *limits)
{
    for (size_t i = 0; i < LIMIT_COUNT; i++) {
        AUTO_FREE char *value = NULL;
        TRY(replication_show(primary, limit_name(i), &value));
        limits->values[i] = (uint32_t)strtoul(value, NULL, 10);
    }
    return NULL;
}

static err *prepare(replication *primary, uint64_t system_id, const char *slot, server_limits *limits)
{
    server_identity identity;
    TRY(replication_identify(primary, &identity));
    if (identity.system_id != system_id)
        return err_new(ERR_INVALID,
                       "it is another cluster: its system identifier is %" PRIu64 ", not %" PRIu64,
                       identity.system_id, system_id);
    TRY(read_limits(primary, limits));
    if (!slot)
        return NULL;
    err *e = replication_create_slot(primary, slot, SLOT_PLACEHOLDER);
    return e ? err_ignore(ERR_CONFLICT, e) : replication_drop_slot(primary, slot);
}

static err *connect_to(const char *given, replication **primary)
{
    AUTO_FREE char *text = as_conninfo(given);
    err *e = replication_open(&(connection_config){.database = text}, primary);
    /* The hint about -h and -p is for another server than this one. */
    return err_is(e, ERR_TRANSIENT) ? err_first(err_new(ERR_TRANSIENT, "%s", err_message(e)), e) : e;
}

err *primary_prepare(const char *given, uint64_t system_id, const char *slot, server_limits *limits)
{
    replication *primary = NULL;
    err *e = connect_to(given, &primary);
    if (!e)
        e = prepare(primary, system_id, slot, limits);
    replication_close(primary);
    return err_wrap(e, "the primary");
}

err *primary_create_slot(const char *given, const char *slot, bool *was_made)
{
    replication *primary = NULL;
    err *e = connect_to(given, &primary);
    if (!e)
        e = replication_create_slot(primary, slot, SLOT_KEPT);
    replication_close(primary);
    *was_made = !e;
    return err_ignore(ERR_CONFLICT, e);
}

err *primary_drop_slot(const char *given, const char *slot)
{
    replication *primary = NULL;
    err *e = connect_to(given, &primary);
    if (!e)
        e = replication_drop_unused_slot(primary, slot);
    replication_close(primary);
    return e;
}

bool primary_answers(const char *conninfo)
{
    PGPing answer = PQpingParams((const char *[]){"dbname", "connect_timeout", NULL},
                                 (const char *[]){conninfo, "2", NULL}, true);
    return answer == PQPING_OK || answer == PQPING_REJECT;
}
