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
    const char *name;
    const segment_header *header;
    const char *list;
    int copy;
} undoing;

static err *put_path_back(void *context, const wal_record *record)
{
    const undoing *u = context;
    uint32_t oid = 0;
    const char *path = NULL;
    if (!wal_record_creates_tablespace(record, &oid, &path) ||
        !strstr(u->list, line_for(u->name, record->start).text))
        return NULL;
    return wal_patch_byte(u->copy, u->name, u->header, record, (size_t)((const uint8_t *)path - record->body),
                          '/');
}

err *blanked_records_undo(const char *path, int fd, const segment_header *header, int *original)
{
    AUTO_FREE char *data_directory = wal_file_data_directory(path);
    AUTO_FREE char *list_path = path_join(data_directory, LIST_FILE);
    AUTO_BUF buf list = {0};
    label name = label_of("%.*s", SEGMENT_NAME_LENGTH, path_base(path));
    if (!file_exists(list_path))
        return NULL;
    TRY(file_read_all(list_path, &list));
    if (!strstr(buf_text(&list), name.text))
        return NULL;
    if ((*original = memfd_create("segment", MFD_CLOEXEC)) < 0)
        return err_errno("copy it");
    TRY(file_stream(fd, path, 0, UINT64_MAX, file_writer_sink(&(file_writer){*original, path})));
    undoing u = {name.text, header, list.data, *original};
    wal_visitor visitor = {put_path_back, &u, TABLESPACE_RECORD_LIMIT};
    wal_reader *reader = wal_reader_new(&visitor);
    err *e = file_stream(fd, path, 0, UINT64_MAX, wal_reader_sink(reader));
    wal_reader_free(reader);
    return e;
}
