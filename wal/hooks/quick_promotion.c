#include "wal/hooks/quick_promotion.h"

#include <fcntl.h>
#include <string.h>

#include "base/file.h"
#include "postgres/pg_wal.h"

static char *request_path(const char *data_directory)
{
    return path_join(data_directory, "promote");
}

static bool was_started_for_it(const char *data_directory)
{
    AUTO_FREE char *path = path_join(data_directory, "postmaster.opts");
    AUTO_BUF buf command = {0};
    err_free(file_read_all(path, &command));
    return strstr(buf_text(&command), "\"" QUICK_PROMOTION_SETTING "\"") != NULL;
}

err *quick_promotion_request(const char *destination)
{
    AUTO_FREE char *data_directory = wal_file_data_directory(destination);
    if (!wal_file_is_for_replay(destination) || wal_file_is_of_standby(destination) ||
        !was_started_for_it(data_directory))
        return NULL;
    AUTO_FREE char *path = request_path(data_directory);
    AUTO_CLOSE int fd = -1;
    return file_open(path, O_WRONLY | O_CREAT, &fd);
}

err *quick_promotion_forget(const char *data_directory)
{
    AUTO_FREE char *path = request_path(data_directory);
    return path_remove_all(path);
}
