#include "wal/writer/watcher_lock.h"

#include <fcntl.h>
#include <inttypes.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/file.h"
#include "wal/worker/protocol.h"

err *watcher_lock_init(const worker_config *config, const char *data_directory, watcher_lock *out)
{
    AUTO_FREE char *folder = NULL;
    struct stat program;
    *out = (watcher_lock){.fd = -1};
    TRY(worker_private_directory(config, &folder));
    if (stat("/proc/self/exe", &program) != 0)
        return err_errno("identify this program");
    const archive_config *target = config->archive;
    AUTO_FREE char *duty = str_format("%s\n%s\n%s", data_directory, target->store.location,
                                      target->branch ? target->branch : "");
    out->path = str_format("%s/%016" PRIx64 ".watcher", folder, hash64(duty, strlen(duty), 0));
    out->identity = label_of("%016" PRIx64 " %ju %jd", config->settings_hash, (uintmax_t)program.st_ino,
                             (intmax_t)program.st_mtime);
    return NULL;
}

void watcher_lock_free(watcher_lock *lock)
{
    file_close(&lock->fd);
    free(lock->path);
}

static bool is_held(const watcher_lock *lock)
{
    struct stat named, held;
    return stat(lock->path, &named) == 0 && fstat(lock->fd, &held) == 0 && named.st_ino == held.st_ino;
}

void watcher_lock_release(watcher_lock *lock)
{
    if (is_held(lock))
        unlink(lock->path);
    file_close(&lock->fd);
}

err *watcher_lock_take(watcher_lock *lock, bool *taken)
{
    file_close(&lock->fd);
    TRY(file_open(lock->path, O_RDWR | O_CREAT, &lock->fd));
    *taken = flock(lock->fd, LOCK_EX | LOCK_NB) == 0;
    return *taken
               ? file_write_at(lock->fd, lock->path, &lock->identity.text, strlen(lock->identity.text) + 1, 0)
               : NULL;
}

err *watcher_lock_note_stored(const watcher_lock *lock, const char *segment)
{
    return file_write_at(lock->fd, lock->path, segment, SEGMENT_NAME_LENGTH, sizeof lock->identity.text);
}

lsn watcher_lock_stored_until(const watcher_lock *lock, timeline_id timeline, uint32_t segment_size)
{
    label text = {""};
    wal_name name;
    size_t length = 0;
    err_free(file_read_at(lock->fd, lock->path, text.text, SEGMENT_NAME_LENGTH, sizeof lock->identity.text,
                          &length));
    bool is_own = wal_name_parse(text.text, &name) && name.timeline == timeline;
    lsn start = is_own ? wal_name_start(&name, segment_size) : LSN_NEVER;
    return start == LSN_NEVER ? 0 : start + segment_size;
}

err *watcher_lock_take_over(watcher_lock *lock, bool even_if_same, bool *taken)
{
    label theirs = {""};
    size_t length = 0;
    TRY(watcher_lock_take(lock, taken));
    TRY(file_read_at(lock->fd, lock->path, theirs.text, sizeof theirs.text - 1, 0, &length));
    if (*taken || (!even_if_same && (length == 0 || strcmp(theirs.text, lock->identity.text) == 0)))
        return NULL;
    unlink(lock->path);
    return watcher_lock_take(lock, taken);
}

bool watcher_lock_keep(watcher_lock *lock)
{
    bool taken = is_held(lock);
    if (!taken && !file_exists(lock->path))
        err_free(watcher_lock_take(lock, &taken));
    return taken;
}
