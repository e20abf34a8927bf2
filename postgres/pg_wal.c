#include "postgres/pg_wal.h"

#include "base/file.h"

char *wal_file_data_directory(const char *path)
{
    AUTO_FREE char *absolute = path_absolute(path);
    AUTO_FREE char *wal_directory = path_parent(absolute);
    return path_parent(wal_directory);
}

bool wal_file_is_ready(const char *path)
{
    AUTO_FREE char *directory = path_parent(path);
    AUTO_FREE char *status = str_format("%s/archive_status/%s.ready", directory, path_base(path));
    return file_exists(status);
}

bool wal_file_is_of_standby(const char *path)
{
    AUTO_FREE char *data_directory = wal_file_data_directory(path);
    AUTO_FREE char *signal_file = path_join(data_directory, "standby.signal");
    return file_exists(signal_file);
}
