#include "wal/tablespace_guard.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/file.h"
#include "base/log.h"
#include "base/text.h"
#include "postgres/pg_wal.h"
#include "postgres/wal_patch.h"
#include "postgres/wal_record.h"
#include "wal/role.h"

/* More than the longest path that the server takes. */
#define RECORD_KEEP (2 * KIB)

typedef struct {
    int fd;
    const char *name;
    const char *data_directory;
    bool is_standby;
    server_role role;
    segment_header header;
    guard_reading *seen;
} guard;

static bool can_take(const guard *g, const char *location)
{
    AUTO_FREE char *folder = path_join(location, g->role.tablespace_folder);
    if (file_exists(folder) || path_is_uncertain(folder))
        return false;
    err *e = dir_create_all(location);
    err_free(e);
    return !e && access(location, W_OK) == 0;
}

/* A standby's primary is alive, and on the same host can take the path at any time. */
static bool may_use_original(const guard *g)
{
    return !g->role.is_copy && !g->role.branch && !(g->is_standby && g->role.beside_source);
}

/* NULL if it has no claim to a place outside the data directory. */
static const char *wanted_location(const guard *g, const char *original)
{
    for (size_t i = 0; i < g->role.mapped_from.count; i++)
        if (text_equal(g->role.mapped_from.items[i], original))
            return g->role.mapped_to.items[i];
    return may_use_original(g) ? original : NULL;
}

/* A place that is taken must not stop recovery: its holder may be a tablespace that this segment drops. */
static char *choose_location(const guard *g, uint32_t oid, const char *original)
{
    const char *wanted = wanted_location(g, original);
    if (wanted && can_take(g, wanted))
        return str_copy(wanted);
    char *location = str_format("%s/" REDIRECTED_TABLESPACES "/%u", g->data_directory, oid);
    if (wanted)
        log_warning("\"%s\" is in use or cannot be written", wanted);
    log_warning("the WAL creates a tablespace at \"%s\"; this server keeps it at \"%s\" instead", original,
                location);
    return location;
}

/* The backup, or an earlier fetch of this segment, may have made the link already. */
static err *ensure_link(const guard *g, uint32_t oid, const char *original, const char *link)
{
    struct stat status;
    if (lstat(link, &status) == 0)
        return NULL;
    AUTO_FREE char *location = choose_location(g, oid, original);
    AUTO_FREE char *folder = path_join(location, g->role.tablespace_folder);
    AUTO_FREE char *links = path_parent(link);
    TRY(dir_create_all(folder));
    if (symlink(location, link) != 0)
        return err_errno("create the link \"%s\"", link);
    return dir_sync(links);
}

/* The server reads ahead of its target, so it needs this segment. Spoilt, the record can only end the WAL. */
static err *spoil_continued_record(const guard *g)
{
    uint8_t byte = 0;
    size_t got = 0;
    log_warning("%s begins inside a record that creates a tablespace; replay cannot go beyond it", g->name);
    TRY(file_read_at(g->fd, g->name, &byte, 1, SEGMENT_HEADER_SIZE, &got));
    byte ^= 0xFF;
    return file_write_at(g->fd, g->name, &byte, 1, SEGMENT_HEADER_SIZE);
}

static err *guard_record(void *context, const wal_record *record)
{
    const guard *g = context;
    uint32_t oid = 0;
    const char *path = NULL;
    bool is_replayed = record->start < g->role.replay_until || g->is_standby;
    if (record->end <= MAX(g->header.page.address, g->role.replay_from))
        return NULL;
    if (wal_record_turns_minimal(record) && !g->seen->minimal)
        *g->seen = (guard_reading){true, record->start, !is_replayed};
    if (!wal_record_creates_tablespace(record, &oid, &path))
        return NULL;
    size_t offset = (size_t)((const uint8_t *)path - record->body);
    if (offset + 1 == record->body_length)
        return NULL;
    /* A timeline's first segment can hold a record that was blanked before its server was promoted. */
    AUTO_FREE char *original = str_format("/%s", path + 1);
    AUTO_FREE char *link = str_format("%s/pg_tblspc/%u", g->data_directory, oid);
    /* Past the target it gets no link, but is blanked all the same, since the target can be moved on. */
    if (is_replayed)
        TRY(err_wrap(ensure_link(g, oid, original, link), "place the tablespace that was at \"%s\"",
                     original));
    if (!*path || (path_is_within(link, original) && path_is_within(original, link)))
        return NULL;
    if (record->start >= g->header.page.address)
        return wal_patch_byte(g->fd, g->name, &g->header, record, offset, '\0');
    if (!is_replayed)
        return spoil_continued_record(g);
    return err_hint(
        err_new(ERR_CONFLICT,
                "the record at %s creates a tablespace at \"%s\", which may be another server's, and "
                "spans two segments, so that it cannot be redirected",
                format_lsn(record->start).text, original),
        "restore from a later backup, or with --to-lsn %s --before", format_lsn(record->start).text);
}

/* The server keeps the segments it has fetched, so the start of a record that spans two is still there. */
static err *feed_end_of_previous(const guard *g, const char *wal_directory, const wal_name *name,
                                 wal_reader *reader)
{
    uint32_t size = g->header.segment_size,
             length = g->header.page_size * (2 + RECORD_KEEP / g->header.page_size);
    lsn start = g->header.page.address;
    if (g->header.page.continued_length == 0 || g->header.page.continued_length > RECORD_KEEP)
        return NULL;
    for (timeline_id id = name->timeline; id > 0 && name->timeline - id < 1000; id--) {
        AUTO_FREE char *path = path_join(wal_directory, segment_name(id, start - 1, size).text);
        AUTO_CLOSE int fd = open(path, O_RDONLY | O_CLOEXEC);
        if (fd < 0)
            continue;
        wal_reader_start_at(reader, &g->header, start - length);
        return file_stream(fd, path, size - length, length, wal_reader_sink(reader));
    }
    return NULL;
}

static err *guard_segment(guard *g, const wal_name *name, const char *wal_directory)
{
    TRY(segment_file_check(g->fd, g->name, name, &g->header));
    wal_visitor visitor = {guard_record, g, RECORD_KEEP};
    wal_reader *reader = wal_reader_new(&visitor);
    err *e = feed_end_of_previous(g, wal_directory, name, reader);
    /* What lies under that name may not be this segment's predecessor after all. */
    if (wal_reader_extent(reader).stopped ||
        wal_reader_extent(reader).sound_until != g->header.page.address) {
        wal_reader_free(reader);
        reader = wal_reader_new(&visitor);
    }
    if (!e)
        e = file_stream(g->fd, g->name, 0, UINT64_MAX, wal_reader_sink(reader));
    wal_reader_free(reader);
    return e;
}

err *tablespace_guard(int fd, const char *name, const char *destination, guard_reading *seen)
{
    AUTO_FREE char *data_directory = wal_file_data_directory(destination);
    AUTO_FREE char *wal_directory = path_parent(destination);
    guard g = {.fd = fd,
               .name = name,
               .data_directory = data_directory,
               .is_standby = wal_file_is_of_standby(destination),
               .seen = seen};
    wal_name parsed;
    *seen = (guard_reading){0};
    /* pg_rewind only reads what it fetches. */
    if (!text_equal(path_base(destination), "RECOVERYXLOG") || !wal_name_parse(name, &parsed))
        return NULL;
    err *e = role_read(data_directory, &g.role);
    seen->was_read = !e && g.role.archive;
    if (seen->was_read)
        e = guard_segment(&g, &parsed, wal_directory);
    role_free(&g.role);
    return e;
}
