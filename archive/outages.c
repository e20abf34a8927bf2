#include "archive/outages.h"

#include <fcntl.h>
#include <inttypes.h>
#include <string.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#include "base/file.h"
#include "base/hash.h"
#include "base/private_directory.h"

#define OUTAGE_NOTE "down"

err *archive_note_path(const archive *a, const char *kind, char **path)
{
    AUTO_FREE char *directory = NULL;
    TRY(private_directory(archive_settings(a)->mirrors.runtime_directory, &directory));
    const char *branch = archive_branch_name(a);
    AUTO_FREE char *identity =
        str_format("%s\n%s", store_identity(archive_store(archive_main(a))), branch ? branch : "");
    *path = str_format("%s/%016" PRIx64 ".%s", directory, hash64(identity, strlen(identity), 0), kind);
    return NULL;
}

void archive_touch_note(const archive *a, const char *kind)
{
    AUTO_FREE char *path = NULL;
    AUTO_CLOSE int fd = -1;
    if (err_succeeded(archive_note_path(a, kind, &path)) &&
        err_succeeded(file_open(path, O_WRONLY | O_CREAT, &fd)))
        futimens(fd, NULL);
}

bool archive_has_note(const archive *a, const char *kind, double seconds)
{
    AUTO_FREE char *path = NULL;
    struct stat status;
    err_free(archive_note_path(a, kind, &path));
    return path && stat(path, &status) == 0 &&
           (double)llabs((long long)(time(NULL) - status.st_mtime)) < seconds;
}

void archive_drop_note(const archive *a, const char *kind)
{
    AUTO_FREE char *path = NULL;
    err_free(archive_note_path(a, kind, &path));
    if (path)
        unlink(path);
}

bool archive_is_down(const archive *a)
{
    return archive_has_note(a, OUTAGE_NOTE, OUTAGE_SECONDS) ||
           (archive_branch_name(a) && archive_is_down(archive_main(a)));
}

void archive_note_outage(const archive *a)
{
    archive_touch_note(a, OUTAGE_NOTE);
}

void archive_note_answer(const archive *a)
{
    archive_drop_note(a, OUTAGE_NOTE);
}

void archive_note_difference(const archive *first)
{
    archive_touch_note(first, DIFFERENCE_NOTE);
}
