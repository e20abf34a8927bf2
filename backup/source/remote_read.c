/* Reading a server's files through a pool of sessions. */
#include <string.h>

#include "backup/source/fill_traces.h"
#include "backup/source/remote.h"
#include "base/text.h"
#include "postgres/data_files.h"
#include "postgres/server_files.h"

#define LARGEST_READ_WHOLE MIB
/* libpq's input buffer and its copy of a reply. */
#define CONNECTION_MEMORY (3 * MIB)

bool remote_reads_by_range(const source_entry *entry)
{
    relation_file relation;
    const char *path = entry->path;
    return !entry->content &&
           (entry->size > LARGEST_READ_WHOLE || relation_file_parse(path, &relation) ||
            text_starts_with(path, "pg_xact/") || text_starts_with(path, "pg_multixact/") ||
            text_starts_with(path, "pg_commit_ts/"));
}

static err *read_whole(session *connection, void *context)
{
    source_file *file = context;
    buf_truncate(file->handle, 0);
    return server_files_read_small(connection, file->entry->path, LARGEST_READ_WHOLE, &file->size,
                                   file->handle);
}

static err *open_remote(source_file *file)
{
    bool is_listed = file->entry->modified != 0;
    if (is_listed && remote_reads_by_range(file->entry))
        return NULL;
    file->handle = NEW(buf);
    return connection_pool_run(file->source->context, read_whole, file);
}

typedef struct {
    const char *path;
    uint64_t offset;
    uint8_t *into;
    size_t left;
} remote_read;

static err *take_range(void *context, size_t index, range_reply *reply)
{
    (void)index;
    remote_read *read = context;
    size_t length = MIN(read->left, RANGE_SIZE);
    memcpy(read->into, reply->data, reply->length);
    memset(read->into + reply->length, 0, length - reply->length);
    read->offset += length;
    read->into += length;
    read->left -= length;
    return NULL;
}

static err *read_rest(session *connection, void *context)
{
    remote_read *read = context;
    size_t count = divide_up(read->left, RANGE_SIZE);
    AUTO_FREE file_range *ranges = mem_zeroed(count, sizeof *ranges);
    for (size_t i = 0, at = 0; i < count; i++, at += RANGE_SIZE)
        ranges[i] = (file_range){read->path, read->offset + at, MIN(read->left - at, RANGE_SIZE)};
    return count > 0 ? server_files_read(connection, ranges, count, take_range, read) : NULL;
}

static err *read_remote(const source_file *file, uint64_t offset, void *into, size_t length)
{
    const buf *whole = file->handle;
    if (!whole || whole->length == 0)
        return connection_pool_run(file->source->context, read_rest,
                                   &(remote_read){file->entry->path, offset, into, length});
    size_t held = offset < whole->length ? MIN(length, whole->length - offset) : 0;
    memcpy(into, whole->data + MIN(offset, whole->length), held);
    memset((char *)into + held, 0, length - held);
    return NULL;
}

static void close_remote(source_file *file)
{
    if (file->handle)
        buf_free(file->handle);
    free(file->handle);
}

err *remote_source_init(source *s, session *server, connection_pool *connections)
{
    static const source_driver remote_driver = {open_remote, read_remote, close_remote};
    s->driver = &remote_driver;
    s->context = connections;
    s->readers = connection_pool_limit(connections);
    s->reader_memory = CONNECTION_MEMORY;
    TRY(session_required_setting(server, "data_directory", &s->root));
    return fill_refuse_remote(server, s->root);
}
