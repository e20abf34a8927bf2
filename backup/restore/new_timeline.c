#include "backup/restore/new_timeline.h"

#include <string.h>

#include "backup/push/wal_wait.h"
#include "base/file.h"
#include "base/text.h"

/* The last name of this kind in a folder of pg_wal, whatever follows its first `length` characters. */
static wal_name newest_name(const char *data_directory, const char *folder, int length, wal_file_kind kind)
{
    AUTO_FREE char *path = str_format("%s/pg_wal/%s", data_directory, folder);
    AUTO_STRINGS strings files = {0};
    wal_name newest = {0}, name;
    err_free(dir_list(path, &files));
    VEC_EACH (file, &files)
        if (wal_name_parse(label_of("%.*s", length, *file).text, &name) && name.kind == kind)
            newest = name;
    return newest;
}

wal_name newest_replayed_segment(const char *data_directory)
{
    return newest_name(data_directory, "archive_status", SEGMENT_NAME_LENGTH, WAL_SEGMENT);
}

err *new_timeline_history(const char *data_directory, history *out)
{
    timeline_id newest = newest_name(data_directory, "", SEGMENT_NAME_LENGTH, WAL_TIMELINE_HISTORY).timeline;
    AUTO_FREE char *path = str_format("%s/pg_wal/%s", data_directory, history_name(newest).text);
    AUTO_BUF buf text = {0};
    TRY(file_read_all(path, &text));
    return history_parse(newest, &text, out);
}

/* The server archives history files first. */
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
    return err_wrap(e, "the server is up, but is not archiving");
}
