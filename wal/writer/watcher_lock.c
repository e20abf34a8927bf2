#include "wal/writer/watcher_lock.h"

#include <fcntl.h>
#include <inttypes.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/file.h"
#include "wal/worker/protocol.h"

err *post_find(const worker_config *config, const char *data_directory, post *out)
{
    AUTO_FREE char *folder = NULL;
    struct stat program;
    *out = (post){.fd = -1};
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

void post_free(post *p)
{
    file_close(&p->fd);
    free(p->path);
}

static bool post_is_held(const post *p)
{
    struct stat named, held;
    return stat(p->path, &named) == 0 && fstat(p->fd, &held) == 0 && named.st_ino == held.st_ino;
}

void post_leave(post *p)
{
    if (post_is_held(p))
        unlink(p->path);
    file_close(&p->fd);
}

err *post_take(post *p, bool *taken)
{
    file_close(&p->fd);
    TRY(file_open(p->path, O_RDWR | O_CREAT, &p->fd));
    *taken = flock(p->fd, LOCK_EX | LOCK_NB) == 0;
    return *taken ? file_write_at(p->fd, p->path, &p->identity.text, strlen(p->identity.text) + 1, 0) : NULL;
}

err *post_note_stored(const post *p, const char *segment)
{
    return file_write_at(p->fd, p->path, segment, SEGMENT_NAME_LENGTH, sizeof p->identity.text);
}

lsn post_stored_until(const post *p, timeline_id timeline, uint32_t segment_size)
{
    label text = {""};
    wal_name name;
    size_t length = 0;
    err_free(file_read_at(p->fd, p->path, text.text, SEGMENT_NAME_LENGTH, sizeof p->identity.text, &length));
    bool is_own = wal_name_parse(text.text, &name) && name.timeline == timeline;
    lsn start = is_own ? wal_name_start(&name, segment_size) : LSN_NEVER;
    return start == LSN_NEVER ? 0 : start + segment_size;
}

err *post_take_over(post *p, bool in_any_case, bool *taken)
{
    label theirs = {""};
    size_t length = 0;
    TRY(post_take(p, taken));
    TRY(file_read_at(p->fd, p->path, theirs.text, sizeof theirs.text - 1, 0, &length));
    if (*taken || (!in_any_case && (length == 0 || strcmp(theirs.text, p->identity.text) == 0)))
        return NULL;
    unlink(p->path);
    return post_take(p, taken);
}

bool post_keep(post *p)
{
    bool taken = post_is_held(p);
    if (!taken && !file_exists(p->path))
        err_free(post_take(p, &taken));
    return taken;
}
