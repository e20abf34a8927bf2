/*
 * Tells the scratch directory of a command that runs from that of one which was killed.
 *
 * A command holds a lock on a file in its directory, and the kernel drops the lock however the command ends.
 * A process id would not do: it means nothing in another container, and is reused. The file gets its name
 * only once it is locked, and is removed last, so a directory with any content always has it. Whoever gets
 * the lock may remove the directory.
 *
 * A killed command's server would run on, with production's data and a hold on its backup. So a second
 * process, the sweeper, waits for the lock. What a crash of the host leaves is removed by the next command.
 */
#include "recovery/scratch/directory.h"

#include <errno.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <signal.h>
#include <spawn.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include "base/file.h"
#include "base/log.h"
#include "base/process.h"
#include "base/staged.h"
#include "base/task.h"
#include "base/text.h"
#include "base/units.h"
#include "postgres/halt.h"
#include "recovery/instant/state.h"

#define NAME_FORMAT "wal-c-%s.XXXXXX"
#define NAME_PATTERN "wal-c-*.??????"
#define LOCK_FILE "scratch.lock"
#define DATA_FOLDER "data"
#define STOP_SECONDS 30
#define SWEEP_TRIES 5
/* A command names its lock within moments of making its directory. */
#define LONGEST_EMPTY_SECONDS 600

static err *halt(void *data_directory)
{
    return server_halt(data_directory);
}

static err *remove_locked(const char *path, int *lock_fd)
{
    AUTO_FREE char *data = path_join(path, DATA_FOLDER);
    AUTO_STRINGS strings names = {0};
    TRY(run_shielded(STOP_SECONDS, halt, data));
    TRY(fill_abandon(data));
    TRY(dir_list(path, &names));
    VEC_EACH (name, &names) {
        AUTO_FREE char *child = path_join(path, *name);
        TRY(text_equal(*name, LOCK_FILE) ? NULL : path_remove_all(child));
    }
    /* NFS keeps an open file under another name, and the directory with it. */
    file_close(lock_fd);
    return err_ignore(ERR_NOT_FOUND, path_remove_all(path));
}

static err *remove_if_abandoned(const char *path)
{
    struct stat status;
    if (lstat(path, &status) != 0 || !S_ISDIR(status.st_mode) || status.st_uid != geteuid())
        return NULL;
    AUTO_FREE char *lock_path = path_join(path, LOCK_FILE);
    AUTO_CLOSE int fd = open(lock_path, O_RDWR | O_NOFOLLOW | O_CLOEXEC);
    if (fd < 0 && time(NULL) - status.st_mtime > LONGEST_EMPTY_SECONDS)
        rmdir(path);
    if (fd < 0 || flock(fd, LOCK_EX | LOCK_NB) != 0)
        return NULL;
    log_info("removing \"%s\", which a killed run has left", path);
    return err_ignore(ERR_NOT_FOUND, remove_locked(path, &fd));
}

static void remove_abandoned(const char *parent)
{
    AUTO_STRINGS strings names = {0};
    err_free(dir_list(parent, &names));
    VEC_EACH (name, &names) {
        AUTO_FREE char *path = path_join(parent, *name);
        if (fnmatch(NAME_PATTERN, *name, 0) == 0)
            log_and_free(LOG_WARNING,
                         err_wrap(remove_if_abandoned(path), "remove the killed run's \"%s\"", path));
    }
}

/* Where there are no locks the file stays unnamed, and so nobody takes the command for dead. */
static err *take_lock(const char *path, int *lock_fd)
{
    AUTO_FREE char *lock_path = path_join(path, LOCK_FILE);
    AUTO_STAGED staged_file file = STAGED_NONE;
    TRY(staged_open(path, &file));
    TRY(flock(file.fd, LOCK_EX | LOCK_NB) == 0 ? staged_commit(&file, lock_path, 0) : NULL);
    *lock_fd = fcntl(file.fd, F_DUPFD_CLOEXEC, 0);
    return *lock_fd < 0 ? err_errno("keep \"%s\" open", lock_path) : NULL;
}

err *scratch_directory_open(const char *parent, const char *command, scratch_directory *out)
{
    *out = (scratch_directory){.lock_fd = -1};
    remove_abandoned(parent);
    AUTO_FREE char *path = path_join(parent, label_of(NAME_FORMAT, command).text);
    if (!mkdtemp(path))
        return err_errno("create a directory in \"%s\"", parent);
    err *e = take_lock(path, &out->lock_fd);
    if (e)
        return err_first(e, path_remove_all(path));
    out->path = str_copy(path);
    out->data = path_join(path, DATA_FOLDER);
    return NULL;
}

/* It has its own session and none of our pipes, so it neither gets our signals nor keeps our reader waiting.
 */
void scratch_directory_start_sweeper(scratch_directory *scratch)
{
    AUTO_FREE char *program = process_own_path();
    char *words[] = {program, SCRATCH_SWEEPER_WORD, scratch->path, NULL};
    posix_spawn_file_actions_t actions;
    posix_spawnattr_t attributes;
    posix_spawn_file_actions_init(&actions);
    posix_spawnattr_init(&attributes);
    posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSID);
    for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++)
        posix_spawn_file_actions_addopen(&actions, fd, "/dev/null", O_RDWR, 0);
    if (posix_spawn(&scratch->sweeper, program, &actions, &attributes, words, environ) != 0)
        scratch->sweeper = 0;
    posix_spawnattr_destroy(&attributes);
    posix_spawn_file_actions_destroy(&actions);
}

/* Programs that the command had started can still be adding files for a moment, so it tries more than once.
 */
err *scratch_directory_sweep(const char *path)
{
    AUTO_FREE char *lock_path = path_join(path, LOCK_FILE);
    if (fnmatch(NAME_PATTERN, path_base(path), 0) != 0)
        return err_new(ERR_INVALID, "\"%s\" is no scratch directory", path);
    AUTO_CLOSE int fd = open(lock_path, O_RDWR | O_NOFOLLOW | O_CLOEXEC);
    if (fd < 0 || flock(fd, LOCK_EX) != 0)
        return err_errno("lock \"%s\"", lock_path);
    file_close(&fd);
    for (int tries = 1; tries < SWEEP_TRIES; tries++) {
        if (err_succeeded(remove_if_abandoned(path)) && !file_exists(path))
            return NULL;
        TRY(cancel_sleep(1));
    }
    return remove_if_abandoned(path);
}

static void end_sweeper(scratch_directory *scratch)
{
    if (scratch->sweeper && kill(scratch->sweeper, SIGKILL) == 0)
        while (waitpid(scratch->sweeper, NULL, 0) < 0 && errno == EINTR)
            ;
    scratch->sweeper = 0;
}

err *scratch_directory_close(scratch_directory *scratch)
{
    err *e = err_wrap(remove_locked(scratch->path, &scratch->lock_fd), "remove \"%s\"", scratch->path);
    end_sweeper(scratch);
    file_close(&scratch->lock_fd);
    str_replace(&scratch->path, NULL);
    str_replace(&scratch->data, NULL);
    return e;
}
