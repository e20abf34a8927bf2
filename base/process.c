#include "base/process.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <poll.h>
#include <pwd.h>
#include <sched.h>
#include <signal.h>
#include <spawn.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/file.h"
#include "base/task.h"

static err *spawn(const process_spec *spec, int output_fd, pid_t *child)
{
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
    posix_spawn_file_actions_adddup2(&actions, output_fd, STDOUT_FILENO);
    if (spec->merge_stderr)
        posix_spawn_file_actions_adddup2(&actions, output_fd, STDERR_FILENO);
    int code = posix_spawn(child, spec->argv[0], &actions, NULL, (char *const *)spec->argv,
                           spec->environment ? (char *const *)spec->environment : environ);
    posix_spawn_file_actions_destroy(&actions);
    errno = code;
    return code ? err_errno("run \"%s\"", spec->argv[0]) : NULL;
}

/* Appends what arrives within `wait_ms`. False once nothing more can come or nothing came. */
static bool read_some(int *fd, int wait_ms, buf *output)
{
    struct pollfd readable = {.fd = *fd, .events = POLLIN};
    if (poll(&readable, 1, *fd < 0 ? MIN(wait_ms, 1) : wait_ms) <= 0)
        return false;
    char buffer[4 * KIB];
    ssize_t n = read(*fd, buffer, sizeof buffer);
    if (n <= 0)
        file_close(fd);
    else if (output->length < MIB)
        buf_append(output, buffer, (size_t)n);
    return n > 0;
}

err *process_run(const process_spec *spec, buf *output)
{
    int ends[2];
    if (pipe2(ends, O_CLOEXEC) != 0)
        return err_errno("run \"%s\"", spec->argv[0]);
    AUTO_CLOSE int from_child = ends[0];
    pid_t child = 0;
    err *e = spawn(spec, ends[1], &child);
    close(ends[1]);
    if (e)
        return e;

    /* The child's end counts, not the pipe's: a daemon that it starts may keep the pipe open. */
    double started = clock_elapsed();
    int status = 0;
    for (pid_t ended; (ended = waitpid(child, &status, WNOHANG)) != child;) {
        if (ended < 0)
            return err_errno("wait for \"%s\"", spec->argv[0]);
        e = cancel_check();
        if (!e && spec->timeout > 0 && clock_elapsed() - started > spec->timeout)
            e = err_new(ERR_TRANSIENT, "\"%s\" did not finish within %s", spec->argv[0],
                        format_duration(spec->timeout).text);
        if (e) {
            kill(child, SIGKILL);
            waitpid(child, NULL, 0);
            return e;
        }
        read_some(&from_child, 20, output);
    }
    while (output->length < MIB && read_some(&from_child, 0, output))
        ;
    if (WIFSIGNALED(status))
        return err_new(ERR_SYSTEM, "\"%s\" was ended by signal %d", spec->argv[0], WTERMSIG(status));
    if (WEXITSTATUS(status) != 0)
        return err_new(ERR_SYSTEM, "\"%s\" exited with status %d", spec->argv[0], WEXITSTATUS(status));
    return NULL;
}

err *process_become_idle(void)
{
    enum { IO_OF_A_THREAD = 1, IO_CLASS_IDLE = 3 << 13 };
    if (sched_setscheduler(0, SCHED_IDLE, &(struct sched_param){0}) != 0)
        return err_errno("lower the CPU priority");
    if (syscall(SYS_ioprio_set, IO_OF_A_THREAD, 0, IO_CLASS_IDLE) != 0)
        return err_errno("lower the disk priority");
    /* Some kernels share the CPU out by sessions first. One that we do not lead is not ours to slow down. */
    AUTO_CLOSE int session = getsid(0) == getpid() ? open("/proc/self/autogroup", O_WRONLY | O_CLOEXEC) : -1;
    return session >= 0 && write(session, "19", 2) < 0 ? err_errno("lower the session's priority") : NULL;
}

bool process_is_alive(pid_t pid)
{
    if (pid <= 0 || (kill(pid, 0) != 0 && errno != EPERM))
        return false;
    /* A zombie still answers, and lingers where PID 1 does not reap. */
    AUTO_BUF buf status = {0};
    err_free(file_read_all(label_of("/proc/%d/stat", (int)pid).text, &status));
    const char *state = strrchr(buf_text(&status), ')');
    return !state || !state[1] || state[2] != 'Z';
}

static void close_inherited(int kept)
{
    AUTO_STRINGS strings open_ones = {0};
    err_free(dir_list("/proc/self/fd", &open_ones));
    long highest = open_ones.count > 0 ? 0 : 1024;
    VEC_EACH (name, &open_ones)
        highest = MAX(highest, strtol(*name, NULL, 10));
    for (int fd = STDERR_FILENO + 1; fd <= highest; fd++)
        if (fd != kept)
            close(fd);
}

err *process_detach(const char *name, int kept, void (*body)(void *argument), void *argument)
{
    pid_t child = fork();
    if (child != 0) {
        if (child > 0)
            waitpid(child, NULL, 0);
        return child < 0 ? err_errno("fork") : NULL;
    }
    if (setsid() > 0 && fork() == 0) {
        int null = open("/dev/null", O_RDWR);
        for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++)
            dup2(null, fd);
        close_inherited(kept);
        prctl(PR_SET_NAME, name);
        if (chdir("/") == 0)
            body(argument);
    }
    _exit(0);
}

char *process_own_path(void)
{
    char *path = realpath("/proc/self/exe", NULL);
    return path ? path : str_copy(program_invocation_name);
}

char *process_host_name(void)
{
    char name[HOST_NAME_MAX + 1] = "";
    gethostname(name, sizeof name - 1);
    return str_copy(name);
}

char *process_user_name(uid_t user)
{
    struct passwd account, *found = NULL;
    char space[4 * KIB];
    getpwuid_r(user, &account, space, sizeof space, &found);
    return found ? str_copy(found->pw_name) : str_format("#%u", (unsigned)user);
}

char *process_home(void)
{
    const char *home = getenv("HOME");
    if (home && *home)
        return str_copy(home);
    struct passwd account, *found = NULL;
    char space[4 * KIB];
    getpwuid_r(geteuid(), &account, space, sizeof space, &found);
    return found ? str_copy(found->pw_dir) : NULL;
}
