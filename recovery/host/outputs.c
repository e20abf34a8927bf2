/* The places outside its data directory where the server writes. None may be another running server's. */
#include <errno.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <signal.h>
#include <string.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#include "base/file.h"
#include "base/process.h"
#include "base/text.h"
#include "recovery/host/inspection.h"

#define RECENT_SECONDS (24L * 3600)

const char *why_not_writable(const char *directory)
{
    struct stat status;
    if (stat(directory, &status) != 0)
        return errno == EACCES ? "is closed to this user" : "does not exist";
    if (!S_ISDIR(status.st_mode))
        return "is not a directory";
    return access(directory, W_OK | X_OK) == 0 ? NULL : "cannot be written by this user";
}

/*
 * The kernel grants a lease for reading only while nobody has the file open for writing, in whichever
 * container. Where it will not say, as of another user's file, a recent change counts.
 */
static bool is_being_written(const char *path)
{
    struct stat status;
    if (lstat(path, &status) != 0 || !S_ISREG(status.st_mode))
        return false;
    AUTO_CLOSE int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOFOLLOW);
    /* A writer that arrives during the lease is announced by a signal, and the usual one would end us. */
    if (fd >= 0 && fcntl(fd, F_SETSIG, SIGURG) == 0 && fcntl(fd, F_SETLEASE, F_RDLCK) == 0)
        return false;
    return errno == EAGAIN || status.st_mtime > time(NULL) - RECENT_SECONDS;
}

/* Matches the files that log_filename makes, whatever their time and their format's ending. */
static char *log_file_pattern(const inspection *in)
{
    const char *name = inspection_value(in, "log_filename");
    name = *name ? name : "postgresql-%Y-%m-%d_%H%M%S.log";
    const char *end = name + strlen(name) - (text_ends_with(name, ".log") ? strlen(".log") : 0);
    buf pattern = {0};
    for (const char *at = name; at < end; at++) {
        buf_printf(&pattern, "%s%c", *at == '%' ? "" : "\\", *at == '%' ? '*' : *at);
        at += *at == '%';
    }
    buf_puts(&pattern, end[0] ? ".*" : "*");
    return buf_take(&pattern);
}

/* A user who names a shared directory has thought about it, so then only files of the same names count. */
static bool holds_another_log(const inspection *in, const host_setting *row, const char *directory)
{
    AUTO_FREE char *pattern = inspection_is_users(in, row->name) ? log_file_pattern(in) : str_copy("*");
    AUTO_STRINGS strings names = {0};
    err_free(dir_list(directory, &names));
    VEC_EACH (name, &names) {
        AUTO_FREE char *path = path_join(directory, *name);
        if (fnmatch(pattern, *name, 0) == 0 && is_being_written(path))
            return true;
    }
    return false;
}

/* The server creates the directory itself, but not its parents. */
static const char *why_no_log_in(const char *directory)
{
    AUTO_FREE char *clean = path_absolute(directory);
    AUTO_FREE char *parent = path_parent(clean);
    return file_exists(clean) || why_not_writable(parent) ? why_not_writable(clean) : NULL;
}

void check_log_directory(inspection *in, const host_setting *row, const char *value)
{
    AUTO_FREE char *path = inspection_path(in, value);
    AUTO_FREE char *inside = conf_path_inside(in->config->data_directory, path);
    AUTO_FREE char *in_old =
        inspection_is_users(in, row->name) ? NULL : inspection_in_old_directory(in, value);
    host_problem problem = problem_with(row);
    if (inside)
        return;
    const char *why = in_old ? "lies in the old data directory" : why_no_log_in(path);
    if (!why && !in->fit->request.replaces_neighbour && holds_another_log(in, row, path))
        why = "holds the log of something that is running";
    if (in_old && *in_old)
        problem.repair = in_old;
    if (why)
        inspection_report(in, problem, "\"%s\" %s", value, why);
}

void check_pid_file(inspection *in, const host_setting *row, const char *value)
{
    if (!*value)
        return;
    AUTO_FREE char *path = inspection_path(in, value);
    AUTO_FREE char *directory = path_parent(path);
    AUTO_BUF buf text = {0};
    err_free(conf_local_files.read(NULL, path, &text));
    if (process_is_alive((pid_t)strtol(buf_text(&text), NULL, 10)))
        inspection_report(in, problem_with(row), "\"%s\" belongs to a process that is running", value);
    check_writable_directory(in, row, directory);
}

void check_writable_directory(inspection *in, const host_setting *row, const char *value)
{
    AUTO_FREE char *path = inspection_path(in, value);
    AUTO_FREE char *inside = conf_path_inside(in->config->data_directory, path);
    const char *why = inside ? NULL : why_not_writable(path);
    if (why)
        inspection_report(in, problem_with(row), "\"%s\" %s", value, why);
}
