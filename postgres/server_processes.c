#include "postgres/server_processes.h"

#include <errno.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/file.h"
#include "base/text.h"
#include "base/units.h"

/* The kernel gives the host's own PID namespace this fixed number. */
#define HOST_PID_NAMESPACE 0xEFFFFFFCU

static label working_directory(pid_t pid)
{
    return label_of("/proc/%d/cwd", (int)pid);
}

static bool is_postgres(pid_t pid)
{
    AUTO_BUF buf name = {0};
    err_free(file_read_all(label_of("/proc/%d/comm", (int)pid).text, &name));
    return strstr(buf_text(&name), "postgres") || strstr(buf_text(&name), "postmaster");
}

/* After `unshare --pid`, /proc goes on showing the numbers of the outer namespace. */
static bool proc_has_our_numbers(void)
{
    char own[16] = "";
    return readlink("/proc/self", own, sizeof own - 1) > 0 && strtol(own, NULL, 10) == getpid();
}

bool server_process_works_in(pid_t pid, const char *data_directory)
{
    return pid > 0 && path_is_same(working_directory(pid).text, data_directory) && is_postgres(pid) &&
           proc_has_our_numbers();
}

typedef VEC(pid_t) pids;

static void list_postgres(pids *out)
{
    AUTO_STRINGS strings names = {0};
    err_free(dir_list("/proc", &names));
    VEC_EACH (name, &names) {
        pid_t pid = (pid_t)strtol(*name, NULL, 10);
        if (pid > 0 && is_postgres(pid))
            VEC_PUSH(out, pid);
    }
}

/* A server must own its data directory. Only a container can know that user by another number. */
static bool might_work_for(pid_t pid, uid_t owner)
{
    AUTO_BUF buf status = {0};
    err_free(file_read_all(label_of("/proc/%d/status", (int)pid).text, &status));
    const char *user = strstr(buf_text(&status), "\nUid:"),
               *numbers = strstr(buf_text(&status), "\nNSpid:\t");
    if (!user || strstr(status.data, "\nState:\tZ"))
        return false;
    numbers = numbers ? numbers + strlen("\nNSpid:\t") : "";
    return strtoul(user + strlen("\nUid:"), NULL, 10) == owner || numbers[strcspn(numbers, "\t\n")] == '\t';
}

/* Mounted with hidepid, /proc leaves out the processes that we may not examine, such as the first. */
static bool sees_whole_host(void)
{
    struct stat space;
    return stat("/proc/self/ns/pid", &space) == 0 && space.st_ino == HOST_PID_NAMESPACE &&
           file_exists("/proc/1/comm");
}

process_search server_processes_search(const char *data_directory)
{
    struct stat ours, theirs;
    if (stat(data_directory, &ours) != 0)
        return (process_search){0};
    process_search search = {.is_complete = sees_whole_host()};
    pids all = {0};
    list_postgres(&all);
    VEC_EACH (pid, &all) {
        if (stat(working_directory(*pid).text, &theirs) != 0)
            search.is_complete &= errno == ENOENT || errno == ESRCH || !might_work_for(*pid, ours.st_uid);
        else if (theirs.st_dev == ours.st_dev && theirs.st_ino == ours.st_ino)
            search.found = *pid;
    }
    VEC_FREE(&all);
    return search;
}

void server_processes_list_directories(strings *directories)
{
    pids all = {0};
    list_postgres(&all);
    VEC_EACH (pid, &all) {
        label through_proc = working_directory(*pid);
        bool is_listed = !file_exists(through_proc.text);
        VEC_EACH (listed, directories)
            is_listed = is_listed || path_is_same(*listed, through_proc.text);
        if (is_listed)
            continue;
        AUTO_FREE char *name = realpath(through_proc.text, NULL);
        strings_add(directories,
                    str_copy(name && path_is_same(name, through_proc.text) ? name : through_proc.text));
    }
    VEC_FREE(&all);
}
