#include "postgres/service.h"

#include <fcntl.h>
#include <poll.h>
#include <pwd.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/file.h"
#include "base/task.h"
#include "base/text.h"
#include "postgres/system_tool.h"

#define POLL_MS 20

/* The socket to root's process, and the answers that it still owes us: a wait can be cancelled. */
static int controller = -1;
static unsigned answers_owed;

bool service_manager_is_running(void)
{
    return file_exists("/run/systemd/system");
}

/* What `systemctl show` gives for one property. The caller frees it. */
static char *unit_property(const char *unit, const char *property)
{
    AUTO_BUF buf output = {0};
    err *e = system_tool_run(
        (const char *[]){"systemctl", "show", "--value", "-p", property, "--", unit, NULL}, &output);
    char *value = str_copy(e || !output.data ? "" : text_trim(output.data));
    err_free(e);
    return value;
}

/* The word that follows `prefix` in a list of words. systemd quotes a whole word that has a space. */
static char *word_after(const char *words, const char *prefix)
{
    for (const char *at = words; (at = strstr(at, prefix)); at++) {
        const char *value = at + strlen(prefix);
        if (at == words || at[-1] == ' ' || at[-1] == '"')
            return str_copy_n(value, strcspn(value, at > words && at[-1] == '"' ? "\"" : " \n"));
    }
    return NULL;
}

static bool unit_runs(const char *unit, const char *data_directory)
{
    AUTO_FREE char *command = unit_property(unit, "ExecStart");
    AUTO_FREE char *directory = word_after(command, "-D ");
    if (!directory || *directory != '/') {
        AUTO_FREE char *environment = unit_property(unit, "Environment");
        str_replace(&directory, word_after(environment, "PGDATA="));
    }
    /* A unit that only backs the server up may name its directory too. */
    bool starts_server =
        strstr(command, "/postgres ") || strstr(command, "/postmaster ") || strstr(command, "/pg_ctl ");
    return starts_server && directory && path_is_same_place(directory, data_directory);
}

/*
 * Such as postgresql-18.service on RHEL. The files are listed, since a unit that is disabled is not loaded.
 */
static char *find_unit(const char *data_directory)
{
    AUTO_BUF buf list = {0};
    err_free(system_tool_run((const char *[]){"systemctl", "list-unit-files", "--no-legend", "--full",
                                              "*postgres*.service", "*pgsql*.service", NULL},
                             &list));
    for (char *cursor = list.data, *line; (line = text_next_line(&cursor));) {
        line[strcspn(line, " ")] = '\0';
        if (text_ends_with(line, ".service") && !text_ends_with(line, "@.service") &&
            unit_runs(line, data_directory))
            return str_copy(line);
    }
    return NULL;
}

/* Asking systemd takes some tenths of a second, and one command asks about one directory. */
static char *find_unit_once(const char *data_directory)
{
    static char *asked, *answer;
    if (!text_equal(asked, data_directory)) {
        str_replace(&asked, str_copy(data_directory));
        str_replace(&answer, find_unit(data_directory));
    }
    return str_copy(answer);
}

bool service_of(const char *data_directory, service *out)
{
    *out = (service){0};
    if (debian_cluster_of(data_directory, &out->cluster)) {
        /* Debian's unit knows no other root, and takes a hyphen in a name for a slash. */
        if (service_manager_is_running() && !getenv("PG_CLUSTER_CONF_ROOT") &&
            !strchr(out->cluster.name, '-'))
            out->unit = str_format("postgresql@%d-%s", out->cluster.version, out->cluster.name);
        return true;
    }
    out->unit = service_manager_is_running() ? find_unit_once(data_directory) : NULL;
    out->user = out->unit ? unit_property(out->unit, "User") : NULL;
    return out->unit != NULL;
}

void service_free(service *s)
{
    debian_cluster_free(&s->cluster);
    free(s->unit);
    free(s->user);
    *s = (service){0};
}

err *service_owner(const service *s, uid_t *owner)
{
    if (s->cluster.version)
        return debian_owner(&s->cluster, owner);
    const struct passwd *user = getpwnam(s->user);
    *owner = user ? user->pw_uid : 0;
    return *owner ? NULL : err_new(ERR_INVALID, "%s names no user for its server", s->unit);
}

static err *control_as_root(const service *s, bool start)
{
    if (!s->unit)
        return debian_cluster_control(&s->cluster, start ? "start" : "stop");
    /* Debian's units follow start.conf, which a restore brings back. */
    if (start)
        TRY(system_tool_run((const char *[]){"systemctl", "daemon-reload", NULL}, NULL));
    /* `start` would do nothing for a unit that has not yet noticed the end of its last server. */
    return system_tool_run((const char *[]){"systemctl", start ? "restart" : "stop", "--", s->unit, NULL},
                           NULL);
}

/* A request is one byte. An answer is a text, which is empty after a success. */
static void serve(const service *s, int fd)
{
    /* The command may want the server stopped on its way out. Its end closes the socket. */
    setsid();
    int nowhere = open("/dev/null", O_RDWR | O_CLOEXEC);
    for (int standard = 0; nowhere >= 0 && standard <= STDERR_FILENO; standard++)
        dup2(nowhere, standard);
    for (char request; recv(fd, &request, 1, 0) == 1;) {
        err *e = control_as_root(s, request == '+');
        const char *answer = e ? err_message(e) : "";
        send(fd, answer, strlen(answer) + 1, MSG_NOSIGNAL);
        err_free(e);
    }
    _exit(0);
}

err *service_keep_control(const service *s)
{
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) != 0)
        return err_errno("keep control of the service");
    pid_t child = fork();
    close(ends[child == 0 ? 0 : 1]);
    if (child == 0)
        serve(s, ends[1]);
    controller = ends[0];
    return child < 0 ? err_errno("keep control of the service") : NULL;
}

static err *ask_controller(bool start)
{
    char answer[1024] = "";
    if (send(controller, start ? "+" : "-", 1, MSG_NOSIGNAL) != 1)
        return err_errno("ask for the service");
    for (answers_owed++; answers_owed > 0;) {
        TRY(cancel_check());
        if (poll(&(struct pollfd){.fd = controller, .events = POLLIN}, 1, POLL_MS) <= 0)
            continue;
        if (recv(controller, answer, sizeof answer - 1, 0) <= 0)
            return err_new(ERR_SYSTEM, "the process that controls the service has ended");
        answers_owed--;
    }
    return *answer ? err_new(ERR_SYSTEM, "%s", answer) : NULL;
}

bool service_is_controllable(const service *s)
{
    return s->cluster.version || (s->unit && controller >= 0);
}

bool service_needs_root(const service *s)
{
    return s->unit && controller < 0;
}

err *service_control(const service *s, const char *action)
{
    return controller >= 0 ? ask_controller(text_equal(action, "start"))
                           : debian_cluster_control(&s->cluster, action);
}
