/*
 * Getting into a scratch server, with sessions and with PostgreSQL's client programs.
 *
 * Nobody tells us its roles, so we find a superuser in its files. Its databases and roles may impose
 * timeouts, a read-only mode or another role, and only options that are given on connecting outrank those.
 */
#include <fcntl.h>
#include <string.h>
#include <unistd.h>

#include "base/file.h"
#include "base/process.h"
#include "base/text.h"
#include "postgres/catalog_files.h"
#include "postgres/local_server.h"
#include "recovery/scratch/state.h"

#define LONGEST_QUOTE 600
#define LIST_ROLLBACKS                                                                                       \
    "SELECT format('ROLLBACK PREPARED %L', gid) FROM pg_prepared_xacts WHERE database = current_database()"

static char *unrestricting_options(int version)
{
    return str_format("-c role=none -c default_transaction_read_only=off -c statement_timeout=0 "
                      "-c lock_timeout=0 -c idle_in_transaction_session_timeout=0%s%s",
                      version >= 140000 ? " -c idle_session_timeout=0" : "",
                      version >= 170000 ? " -c transaction_timeout=0 -c event_triggers=off" : "");
}

static char *value_in(const connection_config *config, const char *keyword)
{
    return session_is_connection_string(config->database) ? session_string_value(config->database, keyword)
                                                          : NULL;
}

err *scratch_find_way_in(scratch *s, const connection_config *hint)
{
    AUTO_FREE char *user = hint->user ? str_copy(hint->user) : value_in(hint, "user");
    AUTO_FREE char *database =
        session_is_connection_string(hint->database) ? value_in(hint, "dbname") : str_copy(hint->database);
    AUTO_STRINGS strings known = {0};
    session *first = NULL;
    catalog_files_superusers(s->directory.data, &known);
    /* Callers write, so we rely on `local_server_enter` to prove that the server is the copy. */
    TRY(local_server_enter(s->directory.data,
                           &(connection_config){.user = known.count > 0 ? known.items[0] : user}, database,
                           &first));
    s->options = unrestricting_options(session_version(first));
    s->any_database = str_copy(PQdb(session_connection(first)));
    err *e = session_value(first, "SELECT rolname FROM pg_roles WHERE rolsuper AND rolcanlogin ORDER BY oid",
                           NULL, &s->superuser);
    session_close(first);
    return e || s->superuser ? e : err_new(ERR_INVALID, "the cluster has no superuser that can log in");
}

static void append_keyword(buf *string, const char *keyword, const char *value)
{
    buf_printf(string, "%s='", keyword);
    for (; *value; value++) {
        if (*value == '\'' || *value == '\\')
            buf_putc(string, '\\');
        buf_putc(string, *value);
    }
    buf_puts(string, "' ");
}

static err *log_in(const scratch *s, const char *database, session **out)
{
    AUTO_BUF buf string = {0};
    append_keyword(&string, "dbname", database);
    append_keyword(&string, "options", s->options);
    return session_open(&(connection_config){string.data, s->server.host, s->server.port.text, s->superuser},
                        out);
}

static err *open_database(const scratch *s, session *other, const char *database)
{
    AUTO_FREE char *statement = NULL;
    AUTO_FREE char *existing = NULL;
    TRY(session_value(
        other,
        "SELECT CASE WHEN datallowconn THEN '' ELSE format('ALTER DATABASE %I ALLOW_CONNECTIONS true', "
        "datname) END FROM pg_database WHERE datname::text = $1 AND datconnlimit <> -2",
        database, &statement));
    if (statement)
        return *statement && s->is_promoted ? session_query(other, statement, NULL, NULL) : NULL;
    TRY(session_value(other,
                      "SELECT string_agg(quote_ident(datname), ', ' ORDER BY datname) FROM pg_database "
                      "WHERE NOT datistemplate",
                      NULL, &existing));
    return err_hint(err_new(ERR_NOT_FOUND, "there is no database \"%s\" at that point", database),
                    "the databases at that point are: %s", existing ? existing : "only templates");
}

/* libpq gives no code for a refusal, so we ask from another database whether this one is closed or absent. */
static err *log_in_after_refusal(const scratch *s, const char *database, session **out)
{
    session *other = NULL;
    TRY(log_in(s, s->any_database, &other));
    err *e = open_database(s, other, database);
    session_close(other);
    return e ? e : log_in(s, database, out);
}

static err *roll_back_prepared(session *s)
{
    AUTO_ROWS PGresult *statements = NULL;
    TRY(session_query(s, LIST_ROLLBACKS, NULL, &statements));
    for (int i = 0; i < PQntuples(statements); i++)
        TRY(session_query(s, PQgetvalue(statements, i, 0), NULL, NULL));
    return NULL;
}

err *scratch_connect(scratch *s, const char *database, session **out)
{
    session *opened = NULL;
    err *e = log_in(s, database ? database : s->any_database, &opened);
    if (database && err_is(e, ERR_TRANSIENT)) {
        err_free(e);
        e = log_in_after_refusal(s, database, &opened);
    }
    if (!e && s->is_promoted)
        e = roll_back_prepared(opened);
    if (e)
        session_close(opened);
    else
        *out = opened;
    return e;
}

/* The database goes as a variable, which libpq never takes for a connection string. */
static void list_environment(const scratch *s, const char *database, strings *environment)
{
    strings_add(environment, str_format("PGHOST=%s", s->server.host));
    strings_add(environment, str_format("PGPORT=%s", s->server.port.text));
    strings_add(environment, str_format("PGUSER=%s", s->superuser));
    strings_add(environment, str_format("PGDATABASE=%s", database ? database : s->any_database));
    strings_add(environment, str_format("PGOPTIONS=%s", s->options));
    for (char **assignment = environ; *assignment; assignment++)
        strings_add(environment, str_copy(*assignment));
    strings_add(environment, NULL);
}

static err *run_program(scratch *s, const char *program, const char *database, const char *first_argument,
                        const char *const *arguments, buf *output)
{
    AUTO_STRINGS strings argv = {0};
    AUTO_STRINGS strings environment = {0};
    strings_add(&argv, path_join(s->programs, program));
    if (!file_exists(argv.items[0]))
        return err_hint(err_new(ERR_INVALID, "there is no \"%s\"", argv.items[0]),
                        "install PostgreSQL's client and contrib packages");
    if (first_argument)
        strings_add(&argv, str_copy(first_argument));
    for (; *arguments; arguments++)
        strings_add(&argv, str_copy(*arguments));
    strings_add(&argv, NULL);
    list_environment(s, database, &environment);
    return process_run(&(process_spec){(const char *const *)argv.items,
                                       (const char *const *)environment.items, .merge_stderr = true},
                       output);
}

err *scratch_run(scratch *s, const char *program, const char *database, const char *const *arguments,
                 buf *output)
{
    return run_program(s, program, database, NULL, arguments, output);
}

/* pg_dump writes to a file, because its custom format can note where each table is only if it can seek. */
err *scratch_dump(scratch *s, const char *database, const char *const *arguments, sink out)
{
    AUTO_FREE char *path = path_join(s->directory.path, "dump");
    AUTO_FREE char *option = str_format("--file=%s", path);
    AUTO_BUF buf complaint = {0};
    AUTO_CLOSE int fd = -1;
    session *opening = NULL;
    TRY(scratch_connect(s, database, &opening));
    session_close(opening);
    err *e = run_program(s, "pg_dump", database, option, arguments, &complaint);
    if (e && !err_is(e, ERR_CANCELLED) && complaint.length > 0)
        e = err_first(err_new(ERR_SYSTEM, "%.*s", LONGEST_QUOTE, text_trim(complaint.data)), e);
    if (!e)
        e = file_open(path, O_RDONLY, &fd);
    unlink(path);
    return e ? e : file_stream(fd, path, 0, UINT64_MAX, out);
}

void scratch_append_pattern(buf *pattern, const char *name)
{
    buf_putc(pattern, '"');
    for (; *name; name++) {
        if (*name == '"')
            buf_putc(pattern, '"');
        buf_putc(pattern, *name);
    }
    buf_putc(pattern, '"');
}
