/* Finding out how a server lets us read it. */
#include <netinet/in.h>

#include "backup/source/remote.h"
#include "base/log.h"
#include "postgres/server_files.h"

static err *check_grants(remote_access *access)
{
    AUTO_FREE char *statements = NULL;
    const PGconn *connection = session_connection(access->sql);
    TRY(server_files_missing_grants(access->sql, &statements));
    if (statements)
        access->obstacle = err_hint(
            err_new(ERR_DENIED, "role \"%s\" may not read the server's files over SQL", PQuser(connection)),
            "a superuser allows it, in database \"%s\", with: %s", PQdb(connection), statements);
    return NULL;
}

static err *open_replication_beside(remote_access *access)
{
    err *e = replication_open_beside(access->sql, &access->walsender);
    if (!e || err_is(e, ERR_CANCELLED))
        return e;
    AUTO_FREE char *role = NULL;
    err_free(session_value(access->sql, "SELECT quote_ident(session_user)", NULL, &role));
    const char *grants = access->obstacle ? err_advice(access->obstacle) : NULL;
    return err_first(err_hint(err_new(ERR_DENIED, "%s%sreplication connection: %s",
                                      grants ? err_message(access->obstacle) : "",
                                      grants ? ", and has no " : "", err_message(e)),
                              "%s%sreplication takes ALTER ROLE %s REPLICATION; and a line for the database "
                              "\"replication\" in pg_hba.conf",
                              grants ? grants : "", grants ? " " : "", role ? role : "NAME"),
                     e);
}

/* The password file may have a line for replication alone. */
static err *open_replication_alone(const connection_config *config, remote_access *access, err *sql_failure)
{
    err *e = err_is(sql_failure, ERR_TRANSIENT) ? replication_open(config, &access->walsender) : NULL;
    if (!access->walsender)
        return err_first(sql_failure, e);
    err_free(sql_failure);
    access->first = replication_session(access->walsender);
    e = session_open_beside(replication_session(access->walsender), NULL, &access->sql);
    if (!e)
        return check_grants(access);
    if (err_is(e, ERR_CANCELLED))
        return e;
    access->obstacle = err_hint(err_new(ERR_DENIED, "%s", err_message(e)),
                                "let the role connect to a database, which -d names, as well");
    err_free(e);
    return NULL;
}

err *remote_access_open(const connection_config *config, bool needs_replication, remote_access *out)
{
    *out = (remote_access){0};
    err *e = session_open(config, &out->sql);
    if (e)
        return open_replication_alone(config, out, e);
    out->first = out->sql;
    TRY(check_grants(out));
    return needs_replication || out->obstacle ? open_replication_beside(out) : NULL;
}

void remote_access_advise(const remote_access *access)
{
    log_warning("copying through one stream, which is slower: %s", err_message(access->obstacle));
    log_warning("to use many connections, %s", err_advice(access->obstacle));
}

void remote_access_free(remote_access *access)
{
    session_close(access->sql);
    replication_close(access->walsender);
    err_free(access->obstacle);
    *access = (remote_access){0};
}

bool remote_is_on_this_host(const session *s)
{
    union {
        struct sockaddr_storage room;
        struct sockaddr any;
        struct sockaddr_in v4;
        struct sockaddr_in6 v6;
    } ours = {0}, theirs = {0};
    int fd = PQsocket(session_connection(s));
    if (getsockname(fd, &ours.any, &(socklen_t){sizeof ours}) != 0 ||
        getpeername(fd, &theirs.any, &(socklen_t){sizeof theirs}) != 0 || ours.any.sa_family == AF_UNIX)
        return true;
    if (ours.any.sa_family == AF_INET6)
        return IN6_ARE_ADDR_EQUAL(&ours.v6.sin6_addr, &theirs.v6.sin6_addr);
    return ours.v4.sin_addr.s_addr == theirs.v4.sin_addr.s_addr ||
           ntohl(theirs.v4.sin_addr.s_addr) >> IN_CLASSA_NSHIFT == IN_LOOPBACKNET;
}
