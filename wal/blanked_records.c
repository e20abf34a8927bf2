#include "wal/blanked_records.h"

#include <string.h>
#include <sys/mman.h>

#include "base/file.h"
#include "base/staged.h"
#include "postgres/pg_wal.h"
#include "postgres/wal_patch.h"
#include "postgres/wal_record.h"

/* A line for each record: the segment's name and the record's LSN. */
#define LIST_FILE "pg_wal/wal-c.blanked"

static label line_for(const char *segment, lsn record)
{
    return label_of("%.*s %s\n", SEGMENT_NAME_LENGTH, segment, format_lsn(record).text);
}

err *blanked_records_add(const char *data_directory, const char *segment, lsn record)
{
    AUTO_FREE char *path = path_join(data_directory, LIST_FILE);
    AUTO_BUF buf list = {0};
    label line = line_for(segment, record);
    TRY(err_ignore(ERR_NOT_FOUND, file_read_all(path, &list)));
    if (strstr(buf_text(&list), line.text))
        return NULL;
    buf_puts(&list, line.text);
    return file_replace(path, list.data, list.length);
}

typedef struct {
    int fd;
    const char *name;
    const char *list; /* NULL stands for every record */
    segment_header header;
} undoing;

static err *put_path_back(void *context, const wal_record *record)
{
    const undoing *u = context;
    uint32_t oid = 0;
    const char *path = NULL;
    if (!wal_record_creates_tablespace(record, &oid, &path) ||
        (u->list && !strstr(u->list, line_for(u->name, record->start).text)))
        return NULL;
    size_t offset = (size_t)((const uint8_t *)path - record->body);
    /* An in-place tablespace has no path to begin with. */
    bool is_blanked = !*path && offset + 1 < record->body_length;
    return is_blanked ? wal_patch_byte(u->fd, u->name, &u->header, record, offset, '/') : NULL;
}

static err *undo(undoing u)
{
    wal_name parsed;
    if (!wal_name_parse(u.name, &parsed))
        return err_new(ERR_INVALID, "\"%s\" is not the name of a segment", u.name);
    TRY(segment_file_check(u.fd, u.name, &parsed, &u.header));
    wal_visitor visitor = {put_path_back, &u, TABLESPACE_RECORD_LIMIT};
    AUTO_WAL_READER wal_reader *reader = wal_reader_new(&visitor);
    return file_stream(u.fd, u.name, 0, UINT64_MAX, wal_reader_sink(reader));
}

err *segment_scratch_open(int *fd)
{
    *fd = memfd_create("segment", MFD_CLOEXEC);
    return *fd < 0 ? err_errno("make room for a copy of the segment") : NULL;
}

err *blanked_records_undo_all(const char *name, int fd)
{
    return undo((undoing){fd, name});
}

err *blanked_records_undo_own(const char *path, int *fd)
{
    AUTO_FREE char *data_directory = wal_file_data_directory(path);
    AUTO_FREE char *list_path = path_join(data_directory, LIST_FILE);
    AUTO_BUF buf list = {0};
    if (!file_exists(list_path))
        return NULL;
    TRY(file_read_all(list_path, &list));
    if (!strstr(buf_text(&list), label_of("%.*s", SEGMENT_NAME_LENGTH, path_base(path)).text))
        return NULL;
    AUTO_CLOSE int blanked = *fd;
    TRY(segment_scratch_open(fd));
    TRY(file_stream(blanked, path, 0, UINT64_MAX, file_writer_sink(&(file_writer){*fd, path})));
    return undo((undoing){*fd, path_base(path), list.data});
}
