#include "recovery/clone/upstream.h"

#include <string.h>

#include "base/file.h"
#include "base/text.h"

static void append_option(buf *conninfo, const char *keyword, const char *value)
{
    buf_printf(conninfo, " %s='", keyword);
    for (; *value; value++)
        buf_printf(conninfo, "%s%c", strchr("'\\", *value) ? "\\" : "", *value);
    buf_putc(conninfo, '\'');
}

/* The server's libpq may be older than ours, and know nothing of the options that we merely default. */
static bool is_passed_on(const PQconninfoOption *option)
{
    static const char *const left_out[] = {"host",
                                           "port",
                                           "dbname",
                                           "password",
                                           "passfile",
                                           "service",
                                           "replication",
                                           "fallback_application_name",
                                           "client_encoding",
                                           "target_session_attrs",
                                           "load_balance_hosts",
                                           "hostaddr",
                                           NULL};
    bool is_default = text_equal(option->val, option->compiled) ||
                      (text_equal(option->keyword, "sslcertmode") && text_equal(option->val, "allow"));
    return option->val && *option->val && !is_default && !text_among(option->keyword, left_out);
}

char *upstream_conninfo(const session *s)
{
    static const char *const files[] = {"sslcert", "sslkey", "sslrootcert", "sslcrl", "sslcrldir", NULL};
    PGconn *connection = session_connection(s);
    buf conninfo = {0};
    append_option(&conninfo, "host", PQhost(connection));
    append_option(&conninfo, "port", PQport(connection));
    if (PQconnectionUsedPassword(connection))
        append_option(&conninfo, "password", PQpass(connection));
    PQconninfoOption *options = PQconninfo(connection);
    for (const PQconninfoOption *option = options; option && option->keyword; option++) {
        if (text_equal(option->keyword, "hostaddr") && option->val && *option->val)
            append_option(&conninfo, "hostaddr", PQhostaddr(connection));
        if (!is_passed_on(option))
            continue;
        bool is_file = text_among(option->keyword, files) && file_exists(option->val);
        AUTO_FREE char *value = is_file ? path_absolute(option->val) : str_copy(option->val);
        append_option(&conninfo, option->keyword, value);
    }
    PQconninfoFree(options);
    return buf_take(&conninfo);
}
