#include "cmd/manual/save.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/stat.h>

#include "base/file.h"

static err *create_parents(const char *path)
{
    AUTO_FREE char *parent = path_parent(path);
    if (file_exists(parent))
        return NULL;
    TRY(create_parents(parent));
    return mkdir(parent, 0777) == 0 || errno == EEXIST ? NULL : err_errno("create \"%s\"", parent);
}

err *page_save(const char *path, const buf *page)
{
    TRY(create_parents(path));
    AUTO_CLOSE int fd = open(path, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666);
    return fd < 0 ? err_errno("create \"%s\"", path) : file_write_at(fd, path, page->data, page->length, 0);
}
