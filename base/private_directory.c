#include "base/private_directory.h"

#include <sys/stat.h>
#include <unistd.h>

#include "base/file.h"

err *private_directory(const char *shared, char **path)
{
    AUTO_FREE char *own = str_format("%s/wal-c-%u", shared ? shared : "/tmp", (unsigned)geteuid());
    struct stat status;
    if (lstat(own, &status) != 0) {
        TRY(dir_create_all(own));
        if (lstat(own, &status) != 0)
            return err_errno("examine \"%s\"", own);
    }
    if (!S_ISDIR(status.st_mode) || status.st_uid != geteuid() || (status.st_mode & 077))
        return err_new(ERR_DENIED, "\"%s\" is not a directory private to this user", own);
    *path = str_copy(own);
    return NULL;
}
