#include "postgres/server.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/file.h"
#include "base/log.h"
#include "base/process.h"
#include "base/staged.h"
#include "base/text.h"
#include "postgres/postmaster.h"
#include "postgres/service.h"

#define LOG_TAIL_BYTES (16 * KIB)
#define LOG_LINES_SHOWN 8
#define LOG_LINES_QUOTED 4

/* 0 if the folder holds no working server. */
static int major_version_in(const char *directory)
{
    AUTO_FREE char *postgres = path_join(directory, "postgres");
    AUTO_FREE char *pg_ctl = path_join(directory, "pg_ctl");
    AUTO_BUF buf output = {0};
    if (access(postgres, X_OK) == 0 && access(pg_ctl, X_OK) == 0)
        err_free(process_run(&(process_spec){.argv = (const char *[]){postgres, "-V", NULL}, .timeout = 30},
                             &output));
    const char *name = strstr(buf_text(&output), ") ");
    return name ? (int)strtol(name + 2, NULL, 10) : 0;
}

static void add_usual_folders(int major_version, strings *candidates)
{
    static const char *const packaged[] = {
        "/usr/lib/postgresql/%d/bin",   "/usr/pgsql-%d/bin",
        "/usr/libexec/postgresql%d",    "/usr/lib/postgresql%d/bin",
        "/usr/lib64/postgresql-%d/bin", "/usr/local/pgsql-%d/bin",
    };
    AUTO_FREE char *path = str_copy(getenv("PATH"));
    for (char *rest = path, *folder; (folder = strsep(&rest, ":"));)
        if (*folder)
            strings_add(candidates, str_copy(folder));
    for (size_t i = 0; i < COUNT_OF(packaged); i++)
        strings_add(candidates, str_format(packaged[i], major_version));
    strings_add(candidates, str_copy("/usr/local/pgsql/bin"));
}

err *server_find_programs(int major_version, const char *preferred, char **directory)
{
    AUTO_STRINGS strings candidates = {0};
    if (preferred)
        strings_add(&candidates, str_copy(preferred));
    else
        add_usual_folders(major_version, &candidates);

    AUTO_BUF buf others = {0};
    VEC_EACH (candidate, &candidates) {
        int found = major_version_in(*candidate);
        if (found == major_version) {
            *directory = path_absolute(*candidate);
            return NULL;
        }
        if (found)
            buf_printf(&others, "; %s has version %d", *candidate, found);
        else if (preferred)
            buf_puts(&others, file_exists(preferred) ? "; it lacks pg_ctl, or a postgres that runs"
                                                     : "; there is no such folder");
    }
    return err_hint(err_new(ERR_INVALID, "the programs of PostgreSQL %d are not in %s%s", major_version,
                            preferred ? preferred : "PATH or the usual package folders", buf_text(&others)),
                    "install PostgreSQL %d, or name the folder that holds its pg_ctl with --pg-bin",
                    major_version);
}

/* The libpq variables name the server we connect to, and PGPORT would move the one we start. */
static bool is_hidden(const managed_server *s, const char *assignment)
{
    AUTO_FREE char *name = str_copy_n(assignment, strcspn(assignment, "="));
    return text_equal(name, "PGPORT") || text_equal(name, "PGDATA") || text_equal(name, "PGPASSWORD") ||
           strings_contain(s->hidden_variables, name);
}

static err *run_pg_ctl(const managed_server *s, const char *action, const char *option, const char *value)
{
    VEC(const char *) environment = {0};
    for (char **assignment = environ; *assignment; assignment++)
        if (!is_hidden(s, *assignment))
            VEC_PUSH(&environment, *assignment);
    /* pg_ctl puts its arguments into a shell command inside double quotes, so paths go as variables. */
    AUTO_FREE char *directory = str_format("PGDATA=%s", s->data_directory);
    AUTO_FREE char *log = str_format("PG_LOG_FILE=%s", s->log_path);
    /* Unless it is told which program to start, pg_ctl first runs that once more to ask for its version. */
    AUTO_FREE char *program = str_format("PG_PROGRAM=%s/postgres", s->programs);
    VEC_PUSH(&environment, directory);
    VEC_PUSH(&environment, log);
    VEC_PUSH(&environment, program);
    VEC_PUSH(&environment, NULL);

    AUTO_FREE char *pg_ctl = path_join(s->programs, "pg_ctl");
    const char *argv[] = {pg_ctl,         action, "-s",          "-t",   "10000000", "-l",
                          "$PG_LOG_FILE", "-p",   "$PG_PROGRAM", option, value,      NULL};
    AUTO_BUF buf output = {0};
    err *e = process_run(
        &(process_spec){.argv = argv, .environment = environment.items, .merge_stderr = true}, &output);
    VEC_FREE(&environment);
    if (e && output.length > 0 && !err_is(e, ERR_CANCELLED)) {
        err_free(e);
        e = err_new(ERR_SYSTEM, "%.*s", (int)strcspn(output.data, "\n"), output.data);
    }
    return err_wrap(e, "%s the server", action);
}

char *server_log_path(const char *data_directory)
{
    AUTO_CLUSTER debian_cluster cluster;
    return debian_cluster_of(data_directory, &cluster) ? debian_log_path(&cluster)
                                                       : path_join(data_directory, "log/startup.log");
}

/* The pg_ctl that a shell would find may be of another version, and would then start the wrong server. */
static char *pg_ctl_that_starts(const char *data_directory)
{
    AUTO_FREE char *version_file = path_join(data_directory, "PG_VERSION");
    AUTO_FREE char *path = str_copy(getenv("PATH"));
    AUTO_FREE char *programs = NULL;
    AUTO_BUF buf text = {0};
    if (!err_succeeded(file_read_all(version_file, &text)))
        return str_copy("pg_ctl");
    int version = (int)strtol(buf_text(&text), NULL, 10);
    if (!err_succeeded(server_find_programs(version, NULL, &programs)))
        return str_format("/path/to/postgresql-%d/bin/pg_ctl", version);
    char *rest = path, *first = strsep(&rest, ":");
    while (first && !dir_has(first, "pg_ctl"))
        first = strsep(&rest, ":");
    AUTO_FREE char *pg_ctl = text_equal(first, programs) ? str_copy("pg_ctl") : path_join(programs, "pg_ctl");
    return text_shell_word(pg_ctl);
}

static char *direct_command(const service *owner, const char *data_directory, const char *action)
{
    AUTO_FREE char *directory = text_shell_word(data_directory);
    if (owner->cluster.version)
        return str_format("pg_ctlcluster %s %s", owner->cluster.title, action);
    AUTO_FREE char *pg_ctl =
        text_equal(action, "start") ? pg_ctl_that_starts(data_directory) : str_copy("pg_ctl");
    return str_format("%s %s -D %s", pg_ctl, action, directory);
}

char *server_command(const char *data_directory, const char *action)
{
    AUTO_SERVICE service owner;
    service_of(data_directory, &owner);
    return owner.unit ? str_format("sudo systemctl %s %s", action, owner.unit)
                      : direct_command(&owner, data_directory, action);
}

static void warn_of_unit(const service *owner, const char *data_directory)
{
    AUTO_FREE char *stop = direct_command(owner, data_directory, "stop");
    log_and_free(LOG_WARNING,
                 err_hint(err_new(ERR_DENIED,
                                  "the server runs outside %s, which only root can start, so systemd "
                                  "will not stop it at shutdown",
                                  owner->unit),
                          "hand it over with: %s && sudo systemctl start %s", stop, owner->unit));
}

/* A service gives up waiting, or hides a failure, so only the server itself tells how the start went. */
static err *start_by_service(const managed_server *s, const service *owner)
{
    err *e = service_control(owner, "start");
    if (err_is(e, ERR_CANCELLED))
        return e;
    if (server_is_running(s->data_directory)) {
        log_and_free(LOG_DEBUG, e);
        return NULL;
    }
    return err_wrap(e ? e : err_new(ERR_SYSTEM, "it stopped at once"), "start the server");
}

static err *start_by_pg_ctl(const managed_server *s, const char *options)
{
    AUTO_FREE char *log_directory = path_parent(s->log_path);
    TRY(dir_create_all(log_directory));
    AUTO_FREE char *all = str_format("-D \"$PGDATA\" %s", options ? options : "");
    return run_pg_ctl(s, "start", "-o", all);
}

err *server_start(managed_server *s, const char *options)
{
    struct stat log;
    s->log_start = stat(s->log_path, &log) == 0 ? (uint64_t)log.st_size : 0;
    AUTO_SERVICE service owner = {0};
    if (!s->is_disposable)
        service_of(s->data_directory, &owner);
    err *e = service_is_controllable(&owner) ? start_by_service(s, &owner) : start_by_pg_ctl(s, options);
    if (!e && service_needs_root(&owner))
        warn_of_unit(&owner, s->data_directory);
    return server_explain(s, e);
}

err *server_forget_options(const managed_server *s)
{
    AUTO_FREE char *path = path_join(s->data_directory, "postmaster.opts");
    AUTO_BUF buf command = {0};
    TRY(file_read_all(path, &command));
    const char *options = strstr(buf_text(&command), " \"-c\" ");
    /* Those of pg_ctlcluster say where the configuration is. */
    if (!options || strstr(options, "\"config_file="))
        return NULL;
    buf_truncate(&command, (size_t)(options - command.data));
    buf_putc(&command, '\n');
    return file_replace(path, command.data, command.length);
}

err *server_stop(const managed_server *s)
{
    AUTO_SERVICE service owner = {0};
    if (!s->is_disposable)
        service_of(s->data_directory, &owner);
    if (service_is_controllable(&owner))
        TRY(err_wrap(service_control(&owner, "stop"), "stop the server"));
    /* A unit does not stop what it did not start. */
    bool is_stopped = service_is_controllable(&owner) && !server_is_running(s->data_directory);
    return is_stopped ? NULL : run_pg_ctl(s, "stop", "-m", "fast");
}

static void add_complaints(const char *path, uint64_t start, strings *complaints)
{
    static const char *const marks[] = {
        "FATAL:", "PANIC:", "ERROR:", "HINT:", "DETAIL:", "could not", "invalid", "postgres: "};
    AUTO_CLOSE int fd = open(path, O_RDONLY | O_CLOEXEC);
    off_t size = fd < 0 ? 0 : lseek(fd, 0, SEEK_END);
    AUTO_BUF buf tail = {0};
    collector into = {&tail, SIZE_MAX};
    /* A log that has shrunk was rotated. */
    off_t from = MAX(size - (off_t)LOG_TAIL_BYTES, (off_t)start <= size ? (off_t)start : 0);
    if (size > from)
        err_free(file_stream(fd, path, (uint64_t)from, LOG_TAIL_BYTES, collector_sink(&into)));
    for (char *cursor = tail.data, *line; (line = text_next_line(&cursor));) {
        bool complains = false;
        for (size_t i = 0; i < COUNT_OF(marks); i++)
            complains |= strstr(line, marks[i]) != NULL;
        if (complains && !strstr(line, "Future log output"))
            strings_add(complaints, str_copy(line));
    }
}

/* Where the logging collector, if it is on, has taken over the log. */
static char *collected_log(const managed_server *s)
{
    AUTO_FREE char *path = path_join(s->data_directory, "current_logfiles");
    AUTO_BUF buf text = {0};
    err_free(file_read_all(path, &text));
    char *cursor = text.data, *line = text_next_line(&cursor);
    const char *name = line ? strchr(line, ' ') : NULL;
    if (!name++)
        return NULL;
    return *name == '/' ? str_copy(name) : path_join(s->data_directory, name);
}

/* The lines become part of the message, which is all that some callers keep. */
static err *quote_complaints(err *e, const strings *complaints)
{
    size_t count = MIN(complaints->count, LOG_LINES_QUOTED);
    if (count == 0)
        return e;
    AUTO_FREE char *lines =
        strings_join(&(strings){complaints->items + complaints->count - count, count}, "; ");
    err *quoting = err_new(ERR_SYSTEM, "%s; its log says: %s", err_message(e), lines);
    err_free(e);
    return quoting;
}

err *server_explain(const managed_server *s, err *e)
{
    if (!e || err_is(e, ERR_CANCELLED))
        return e;
    AUTO_STRINGS strings complaints = {0};
    AUTO_FREE char *collected = collected_log(s);
    add_complaints(s->log_path, s->log_start, &complaints);
    if (collected)
        add_complaints(collected, 0, &complaints);
    if (s->is_disposable)
        return quote_complaints(e, &complaints);
    AUTO_SERVICE service owner = {0};
    if (complaints.count == 0 && service_of(s->data_directory, &owner) && owner.unit)
        return err_hint(e, "see `sudo journalctl -u %s`", owner.unit);
    AUTO_BUF buf shown = {0};
    for (size_t i = complaints.count - MIN(complaints.count, LOG_LINES_SHOWN); i < complaints.count; i++)
        buf_printf(&shown, "\n    %s", complaints.items[i]);
    return err_hint(e, "the server's log is %s%s", collected ? collected : s->log_path, buf_text(&shown));
}
