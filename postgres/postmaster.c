/*
 * Decides whether a server uses a data directory.
 *
 * The number in postmaster.pid proves nothing alone. It may have been reused, it may belong to another
 * container or host, and backends outlive a killed postmaster. So we ask several witnesses, and each either
 * knows or is silent:
 *
 * - /proc shows the processes that work in the directory. Their absence counts only if we see the whole host.
 * - The server's System V segment counts its processes and survives a crash, within one IPC namespace.
 * - Its socket, where we can see it, tells whether the postmaster lives, from any container.
 * - A postmaster.pid from before this boot was left by a server that is dead.
 *
 * Only the segment can say "stopped" on a file system that other hosts may share. Before anything is written,
 * an open file in the directory overrules "stopped", which covers wrong clocks and a removed postmaster.pid.
 */
#include "postgres/postmaster.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <sys/shm.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <time.h>

#include "base/clock.h"
#include "base/file.h"
#include "base/task.h"
#include "base/text.h"
#include "base/volumes.h"
#include "postgres/control.h"
#include "postgres/lsn.h"
#include "postgres/server_processes.h"

#define PID_FILE "postmaster.pid"
/* pg_ctl returns once that file is gone, which is just before the last process is. */
#define LEAVING_SECONDS 3

static postmaster read_lock_file(const char *path)
{
    enum { PID, DIRECTORY, STARTED, PORT, SOCKET_DIRECTORY, ADDRESS, MEMORY_KEY, STATUS, LINES };
    AUTO_BUF buf text = {0};
    err_free(file_read_all(path, &text));
    const char *lines[LINES];
    char *cursor = text.data;
    for (int i = 0; i < LINES; i++) {
        const char *line = text_next_line(&cursor);
        lines[i] = line ? line : "";
    }
    /* A single-user server writes its pid negated. */
    postmaster found = {.pid = (pid_t)labs(strtol(lines[PID], NULL, 10)),
                        .started_at = strtoll(lines[STARTED], NULL, 10),
                        .port = label_of("%s", lines[PORT]),
                        .ready = text_starts_with(lines[STATUS], "ready")};
    found.memory_key = (long)strtoul(lines[MEMORY_KEY], &cursor, 10);
    found.memory_id = (long)strtoul(cursor, NULL, 10);
    const char *address = text_equal(lines[ADDRESS], "*") ? "localhost" : lines[ADDRESS];
    snprintf(found.host, sizeof found.host, "%s",
             *lines[SOCKET_DIRECTORY] ? lines[SOCKET_DIRECTORY] : address);
    return found;
}

postmaster postmaster_of(const char *data_directory)
{
    AUTO_FREE char *path = path_join(data_directory, PID_FILE);
    return read_lock_file(path);
}

pid_t postmaster_pid_here(const char *data_directory)
{
    pid_t pid = postmaster_of(data_directory).pid;
    return server_process_works_in(pid, data_directory) ? pid : 0;
}

/* The segment holds only a header, which ends with the directory's device and inode. */
static directory_use compare_header(const postmaster *p, size_t size, const char *data_directory)
{
    struct stat ours;
    struct {
        dev_t device;
        ino_t inode;
    } theirs;
    if (size < sizeof theirs || stat(data_directory, &ours) != 0)
        return USE_UNKNOWN;
    const char *header = shmat((int)p->memory_id, NULL, SHM_RDONLY);
    if ((intptr_t)header == -1)
        return USE_UNKNOWN;
    memcpy(&theirs, header + size - sizeof theirs, sizeof theirs);
    shmdt(header);
    if (theirs.inode == ours.st_ino)
        return theirs.device == ours.st_dev ? USE_RUNNING : USE_UNKNOWN;
    /*
     * The server derives the key from the inode's number. If key and header agree, the segment belongs to
     * another directory, and our postmaster.pid is only a copy of that one's.
     */
    bool is_understood = (uint32_t)p->memory_key - (uint32_t)theirs.inode < 1000;
    return is_understood && volume_is_local(data_directory) ? USE_STOPPED : USE_UNKNOWN;
}

static directory_use ask_segment(const postmaster *p, const char *data_directory)
{
    struct shmid_ds segment;
    /* An earlier run in another namespace may well have had the same key and number. */
    if (!p->memory_key || shmctl((int)p->memory_id, IPC_STAT, &segment) != 0 ||
        segment.shm_perm.__key != (key_t)p->memory_key || segment.shm_ctime < p->started_at - 1)
        return USE_UNKNOWN;
    return segment.shm_nattch == 0 ? USE_STOPPED : compare_header(p, segment.shm_segsz, data_directory);
}

/*
 * Connecting with a datagram socket fails differently for a listener and for a dead file, and starts no
 * backend.
 */
static directory_use ask_socket(const postmaster *p, const char *data_directory)
{
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    AUTO_FREE char *path = str_format("%s/.s.PGSQL.%s", p->host, p->port.text);
    AUTO_FREE char *lock_path = str_format("%s.lock", path);
    postmaster holder = read_lock_file(lock_path);
    if (*path != '/' || strlen(path) >= sizeof address.sun_path || holder.pid != p->pid ||
        holder.started_at != p->started_at)
        return USE_UNKNOWN;
    memcpy(address.sun_path, path, strlen(path));
    AUTO_CLOSE int fd = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    int refusal = connect(fd, (struct sockaddr *)&address, sizeof address) != 0 ? errno : 0;
    if (refusal == EPROTOTYPE)
        return USE_RUNNING;
    bool is_dead = refusal == ECONNREFUSED && volume_is_local(path) && volume_is_local(data_directory);
    return is_dead ? USE_STOPPED : USE_UNKNOWN;
}

static bool changed_since(const char *directory, const char *name, time_t moment)
{
    AUTO_FREE char *path = path_join(directory, name);
    struct stat status;
    return stat(path, &status) == 0 && status.st_mtime >= moment;
}

/* A clock that was set forward makes a live server's files look old too, but only until it next writes. */
static bool is_untouched_since_boot(const char *data_directory)
{
    struct timespec up;
    if (clock_gettime(CLOCK_BOOTTIME, &up) != 0)
        return false;
    time_t booted = (time_t)(clock_now() / MICROS_PER_SECOND) - up.tv_sec - 1;
    AUTO_FREE char *wal_directory = path_join(data_directory, "pg_wal");
    AUTO_STRINGS strings files = {0};
    if (changed_since(data_directory, PID_FILE, booted) ||
        changed_since(data_directory, CONTROL_PATH, booted))
        return false;
    err_free(dir_list(wal_directory, &files));
    wal_name name;
    VEC_EACH (file, &files)
        if (wal_name_parse(*file, &name) && changed_since(wal_directory, *file, booted))
            return false;
    return true;
}

/* For a directory with a postmaster.pid, in which we see no process. */
static directory_use ask_witnesses(const postmaster *p, const char *data_directory, bool saw_whole_host)
{
    directory_use use = ask_segment(p, data_directory);
    bool is_local = volume_is_local(data_directory);
    if (use == USE_UNKNOWN && is_local && saw_whole_host)
        return USE_STOPPED;
    if (use == USE_UNKNOWN)
        use = ask_socket(p, data_directory);
    return use == USE_UNKNOWN && is_local && is_untouched_since_boot(data_directory) ? USE_STOPPED : use;
}

/* A running server keeps files open: shared catalogs in global, and a segment in pg_wal. */
static char *find_open_file(const char *data_directory, const char *folder)
{
    AUTO_FREE char *directory = path_join(data_directory, folder);
    AUTO_STRINGS strings names = {0};
    struct stat status;
    /* Through a link of either kind, the file may be open for another directory's server. */
    if (lstat(directory, &status) == 0 && S_ISDIR(status.st_mode))
        err_free(dir_list(directory, &names));
    VEC_EACH (name, &names) {
        AUTO_FREE char *path = path_join(directory, *name);
        if (**name >= '0' && **name <= '9' && lstat(path, &status) == 0 && status.st_nlink == 1 &&
            file_is_open_elsewhere(path))
            return str_copy(path);
    }
    return NULL;
}

typedef struct {
    directory_use use;
    bool has_pid_file;
    pid_t leftover;  /* a process that has no postmaster */
    char *open_file; /* that speaks against "stopped" */
} finding;

static finding examine(const char *data_directory)
{
    AUTO_FREE char *path = path_join(data_directory, PID_FILE);
    finding f = {.has_pid_file = file_exists(path) || (errno != ENOENT && errno != ENOTDIR)};
    if (postmaster_pid_here(data_directory))
        return (finding){USE_RUNNING, true};
    process_search search = server_processes_search(data_directory);
    postmaster p = read_lock_file(path);
    if (search.found) {
        bool may_be_postmaster = p.pid && !server_process_works_in(search.found, data_directory);
        return (finding){USE_RUNNING, f.has_pid_file, may_be_postmaster ? 0 : search.found};
    }
    f.use = f.has_pid_file ? ask_witnesses(&p, data_directory, search.is_complete) : USE_STOPPED;
    if (f.use != USE_STOPPED)
        return f;
    f.open_file = find_open_file(data_directory, "global");
    if (!f.open_file && f.has_pid_file)
        f.open_file = find_open_file(data_directory, "pg_wal");
    f.use = f.open_file ? USE_UNKNOWN : USE_STOPPED;
    return f;
}

directory_use server_use_of(const char *data_directory)
{
    finding f = examine(data_directory);
    free(f.open_file);
    return f.use;
}

static err *refusal(const finding *f, const char *data_directory)
{
    if (f->leftover)
        return err_hint(
            err_new(ERR_CONFLICT, "a server is running in \"%s\": its process %d still works there",
                    data_directory, (int)f->leftover),
            "stop that server; if its postmaster was killed, end what is left with `kill -QUIT %d`",
            (int)f->leftover);
    if (f->use == USE_RUNNING)
        return err_hint(err_new(ERR_CONFLICT, "a server is running in \"%s\"", data_directory),
                        "name another directory, or stop that server first");
    if (f->open_file)
        return err_hint(
            err_new(ERR_CONFLICT, "a server may be running in \"%s\": a process has \"%s\" open",
                    data_directory, f->open_file),
            "stop that process, which may be in another container; on the host, `fuser` names it");
    AUTO_FREE char *path = path_join(data_directory, PID_FILE);
    AUTO_FREE char *word = text_shell_word(path);
    return err_hint(err_new(ERR_CONFLICT,
                            "a server may be running in \"%s\": it has a " PID_FILE
                            ", whose writer may live in another container or on another host",
                            data_directory),
                    "stop that server where it runs; if you are sure that it is dead, run `rm %s`", word);
}

err *server_require_stopped(const char *data_directory)
{
    for (double started = clock_elapsed();;) {
        finding f = examine(data_directory);
        bool may_be_leaving = (f.leftover || f.open_file) && clock_elapsed() - started < LEAVING_SECONDS;
        err *e = f.use == USE_STOPPED ? NULL
                 : may_be_leaving     ? cancel_sleep(0.05)
                                      : refusal(&f, data_directory);
        free(f.open_file);
        if (e || !may_be_leaving)
            return e;
    }
}

bool server_is_running(const char *data_directory)
{
    postmaster p = postmaster_of(data_directory);
    if (!p.pid || server_process_works_in(p.pid, data_directory))
        return p.pid != 0;
    process_search search = server_processes_search(data_directory);
    if (search.found)
        return ask_socket(&p, data_directory) != USE_STOPPED;
    return ask_witnesses(&p, data_directory, search.is_complete) != USE_STOPPED;
}

bool server_runs_as_primary(const char *data_directory)
{
    return server_is_running(data_directory) && dir_has(data_directory, CONTROL_PATH) &&
           !dir_has(data_directory, "standby.signal") && !dir_has(data_directory, "recovery.signal");
}
