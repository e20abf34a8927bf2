#include "postgres/pg_wal.h"

#include <fcntl.h>

#include "base/file.h"
#include "base/text.h"
#include "postgres/control.h"
#include "postgres/version_check.h"

char *wal_file_data_directory(const char *path)
{
    AUTO_FREE char *absolute = path_absolute(path);
    AUTO_FREE char *wal_directory = path_parent(absolute);
    return path_parent(wal_directory);
}

char *wal_destination_data_directory(const char *destination)
{
    AUTO_FREE char *absolute = path_absolute(destination);
    AUTO_FREE char *folder = path_parent(absolute);
    bool is_elsewhere = !text_equal(path_base(folder), "pg_wal") && dir_has(".", "global/pg_control");
    return is_elsewhere ? path_absolute(".") : path_parent(folder);
}

bool wal_file_is_ready(const char *path)
{
    AUTO_FREE char *directory = path_parent(path);
    AUTO_FREE char *status = str_format("%s/archive_status/%s.ready", directory, path_base(path));
    return file_exists(status);
}

bool wal_file_is_of_standby(const char *path)
{
    AUTO_FREE char *data_directory = wal_destination_data_directory(path);
    return dir_has(data_directory, "standby.signal");
}

bool wal_file_is_for_replay(const char *destination)
{
    return text_equal(path_base(destination), "RECOVERYXLOG");
}

err *wal_file_check_version(const char *path, uint16_t magic)
{
    AUTO_FREE char *data_directory = wal_file_data_directory(path);
    control cluster;
    TRY(version_check_wal(magic));
    err *e = control_read(data_directory, &cluster, NULL);
    return err_ignore_if(!err_is(e, ERR_INVALID), e);
}

char *wal_file_beside(const char *path, const char *name)
{
    AUTO_FREE char *directory = path_parent(path);
    return path_join(directory, name);
}

timeline_id pg_wal_newest_history(const char *data_directory)
{
    AUTO_FREE char *directory = path_join(data_directory, "pg_wal");
    AUTO_STRINGS strings files = {0};
    timeline_id newest = 0;
    wal_name name;
    err_free(dir_list(directory, &files));
    VEC_EACH (file, &files)
        if (wal_name_parse(*file, &name) && name.kind == WAL_TIMELINE_HISTORY)
            newest = name.timeline;
    return newest;
}

/*
 * Monitors take the last archived name as progress, so the file is named after an old segment, which sorts
 * first.
 */
err *pg_wal_wake_archiver(const char *data_directory)
{
    static const char text[] =
        "wal-c left this file, so that the server runs archive_command when it starts.\n";
    control cluster;
    TRY(control_read(data_directory, &cluster, NULL));
    label segment =
        segment_name(cluster.timeline, cluster.checkpoint - cluster.segment_size, cluster.segment_size);
    AUTO_FREE char *file = str_format("%s/pg_wal/%s.00000000.backup", data_directory, segment.text);
    AUTO_FREE char *ready = str_format("%s/pg_wal/archive_status/%s.ready", data_directory, path_base(file));
    AUTO_CLOSE int fd = -1, mark = -1;
    /* Somebody is removing the directory, and a new file would make that fail. */
    if (!dir_has(data_directory, "pg_wal/archive_status"))
        return NULL;
    TRY(file_open(file, O_WRONLY | O_CREAT, &fd));
    TRY(file_write_at(fd, file, text, sizeof text - 1, 0));
    return file_open(ready, O_WRONLY | O_CREAT, &mark);
}
