#include "recovery/start/new_timeline.h"

#include <string.h>

#include "backup/push/wal_wait.h"
#include "base/file.h"
#include "postgres/pg_wal.h"

wal_name newest_replayed_segment(const char *data_directory)
{
    AUTO_FREE char *path = path_join(data_directory, "pg_wal/archive_status");
    AUTO_STRINGS strings files = {0};
    wal_name newest = {0}, name;
    err_free(dir_list(path, &files));
    VEC_EACH (file, &files)
        if (wal_name_parse(label_of("%.*s", SEGMENT_NAME_LENGTH, *file).text, &name) &&
            name.kind == WAL_SEGMENT)
            newest = name;
    return newest;
}

err *new_timeline_history(const char *data_directory, history *out)
{
    timeline_id newest = pg_wal_newest_history(data_directory);
    AUTO_FREE char *path = str_format("%s/pg_wal/%s", data_directory, history_name(newest).text);
    AUTO_BUF buf text = {0};
    TRY(file_read_all(path, &text));
    return history_parse(newest, &text, out);
}

/* The server archives history files before segments, so waiting for the segment covers both. */
err *new_timeline_secure(archive *a, session *server, const char *data_directory, const history *promoted,
                         double timeout)
{
    cluster_identity owner;
    lsn fork = VEC_LAST(promoted)->begin;
    err *e = archive_owner(a, &owner);
    if (!e)
        e = wal_wait_for(&(wal_wait){.archive = a,
                                     .server = server,
                                     .data_directory = data_directory,
                                     .history = promoted,
                                     .segment_size = owner.segment_size,
                                     .timeout = timeout},
                         fork, fork + 1);
    return err_wrap(e, "the server has promoted, but is not archiving");
}
