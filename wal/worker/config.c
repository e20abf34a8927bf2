#include "wal/worker/config.h"

#include <sys/stat.h>

#include "base/file.h"
#include "base/hash.h"

err *worker_identity(const worker_config *config, uint64_t *identity)
{
    *identity = config->settings_hash;
    VEC_EACH (path, config->files) {
        AUTO_BUF buf content = {0};
        struct stat status;
        /* Reading a pipe would take the key away from its real reader, who also reports a missing file. */
        if (stat(*path, &status) == 0 && S_ISREG(status.st_mode))
            TRY(err_ignore(ERR_DENIED, err_ignore(ERR_NOT_FOUND, file_read_all(*path, &content))));
        *identity = hash64(buf_text(&content), content.length, *identity);
    }
    return NULL;
}
