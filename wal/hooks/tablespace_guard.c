#include "wal/hooks/tablespace_guard.h"

#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/file.h"
#include "base/log.h"
#include "base/process.h"
#include "base/staged.h"
#include "base/text.h"
#include "postgres/conf.h"
#include "postgres/control.h"
#include "postgres/ownership.h"
#include "postgres/pg_wal.h"
#include "postgres/tablespace_fence.h"
#include "postgres/versions.h"
#include "postgres/wal_patch.h"
#include "postgres/wal_record.h"
#include "wal/blanked_records.h"
#include "wal/objects/role.h"

/* Names the segment that was last guarded in pg_wal, if it creates a tablespace. */
#define GUARD_AGAIN_FILE "pg_wal/wal-c.guard-again"

typedef struct {
    int fd;
    const char *name;
    const char *data_directory;
    bool is_standby, is_fenced;
    server_role role;
    segment_header header;
    guard_reading *seen;
} guard;

static bool can_take(const guard *g, const char *location)
{
    AUTO_FREE char *folder = path_join(location, g->role.tablespace_folder);
    if (file_exists(folder) || path_is_uncertain(folder))
        return false;
    return err_succeeded(ownership_check_outside_others(g->data_directory, location)) &&
           err_succeeded(dir_create_all(location)) && access(location, W_OK) == 0;
}

/* A standby's primary is alive, and on the same host can take the path at any time. */
static bool may_use_original(const guard *g)
{
    return !g->is_fenced && !g->role.is_copy && !g->role.branch && !(g->is_standby && g->role.beside_source);
}

/* Where the tablespace should go outside the data directory; NULL if it must go inside. */
static const char *wanted_location(const guard *g, const char *original)
{
    for (size_t i = 0; i < g->role.mapped_from.count; i++)
        if (text_equal(g->role.mapped_from.items[i], original))
            return g->role.mapped_to.items[i];
    return may_use_original(g) ? original : NULL;
}

static bool allows_in_place(const guard *g)
{
    AUTO_FREE char *path = path_join(g->data_directory, "postgresql.auto.conf");
    AUTO_BUF buf text = {0};
    err_free(file_read_all(path, &text));
    AUTO_FREE char *value = conf_value(&text, "allow_in_place_tablespaces");
    return text_equal(value, "on");
}

/*
 * A path that is in use must not stop recovery, since this very segment may drop the tablespace that uses it.
 */
static char *choose_location(const guard *g, uint32_t oid, const char *original)
{
    const char *wanted = wanted_location(g, original);
    if (wanted && can_take(g, wanted))
        return str_copy(wanted);
    char *location = str_format("%s/%s/%u", g->data_directory,
                                allows_in_place(g) ? "pg_tblspc" : REDIRECTED_TABLESPACES, oid);
    if (wanted)
        log_warning("\"%s\" is in use or cannot be written", wanted);
    log_warning("the WAL creates a tablespace at \"%s\"; this server keeps it at \"%s\" instead", original,
                location);
    return location;
}

/*
 * The backup, or an earlier fetch of this segment, may have made the place already. `original` may be NULL.
 */
static err *ensure_place(const guard *g, uint32_t oid, const char *original, const char *link)
{
    struct stat status;
    if (lstat(link, &status) == 0)
        return NULL;
    if (g->is_fenced)
        TRY(fence_open(g->data_directory));
    AUTO_FREE char *location = original ? choose_location(g, oid, original) : str_copy(link);
    AUTO_FREE char *folder = path_join(location, g->role.tablespace_folder);
    AUTO_FREE char *links = path_parent(link);
    TRY(dir_create_all(folder));
    TRY(ownership_claim(g->data_directory, folder));
    if (!text_equal(location, link) && symlink(location, link) != 0)
        return err_errno("create the link \"%s\"", link);
    return dir_sync(links);
}

/*
 * For a record past the target that began in the previous segment, and so cannot be blanked. The server reads
 * ahead and needs this segment, so we spoil the record's checksum: replay that reaches it takes it for the
 * end of the WAL.
 */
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
        *g->seen = (guard_reading){true, record->start, !is_replayed, g->seen->creates_tablespace};
    if (!wal_record_creates_tablespace(record, &oid, &path))
        return NULL;
    g->seen->creates_tablespace = true;
    size_t offset = (size_t)((const uint8_t *)path - record->body);
    AUTO_FREE char *link = str_format("%s/pg_tblspc/%u", g->data_directory, oid);
    if (offset + 1 == record->body_length)
        return g->is_fenced ? ensure_place(g, oid, NULL, link) : NULL;
    /* A timeline's first segment can hold a record that was blanked before its server was promoted. */
    AUTO_FREE char *original = str_format("/%s", path + 1);
    /* Past the target it gets no link, but is blanked all the same, since the target can be moved on. */
    if (is_replayed)
        TRY(err_wrap(ensure_place(g, oid, original, link), "place the tablespace that was at \"%s\"",
                     original));
    /* Even a correct link must be blanked behind a fence, since replay would try to create it again. */
    if (!*path || (!g->is_fenced && path_is_same(link, original)))
        return NULL;
    if (record->start >= g->header.page.address) {
        TRY(blanked_records_add(g->data_directory, g->name, record->start));
        return wal_patch_byte(g->fd, g->name, &g->header, record, offset, '\0');
    }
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
             length = g->header.page_size * (2 + TABLESPACE_RECORD_LIMIT / g->header.page_size);
    lsn start = g->header.page.address;
    if (g->header.page.continued_length == 0 || g->header.page.continued_length > TABLESPACE_RECORD_LIMIT)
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
    wal_visitor visitor = {guard_record, g, TABLESPACE_RECORD_LIMIT};
    AUTO_WAL_READER wal_reader *reader = wal_reader_new(&visitor);
    TRY(feed_end_of_previous(g, wal_directory, name, reader));
    /* What lies under that name may not be this segment's predecessor after all. */
    if (wal_reader_extent(reader).stopped ||
        wal_reader_extent(reader).sound_until != g->header.page.address) {
        wal_reader_free(reader);
        reader = wal_reader_new(&visitor);
    }
    return file_stream(g->fd, g->name, 0, UINT64_MAX, wal_reader_sink(reader));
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
    g.is_fenced = g.is_standby && fence_stands(data_directory);
    wal_name parsed;
    *seen = (guard_reading){0};
    if (!wal_file_is_for_replay(destination) || !wal_name_parse(name, &parsed))
        return NULL;
    err *e = role_read(data_directory, &g.role);
    seen->was_read = !e && (g.role.archive || g.is_fenced);
    if (seen->was_read && !g.role.archive)
        g.role.tablespace_folder = str_copy(ownership_version_folder(data_directory).text);
    if (seen->was_read)
        e = guard_segment(&g, &parsed, wal_directory);
    role_free(&g.role);
    return err_first(e, g.is_fenced ? fence_raise(data_directory) : NULL);
}

/* Patroni turns a primary into a standby by itself, so no restore is there to raise the fence. */
static bool has_come_to_need_fence(const char *data_directory)
{
    control cluster = {0};
    if (!dir_has(data_directory, "patroni.dynamic.json"))
        return false;
    err_free(control_read(data_directory, &cluster, NULL));
    return cluster.system_id && fence_paths_may_be_shared(data_directory, cluster.system_id, false);
}

static err *guard_in_pg_wal(const char *data_directory, const char *name, guard_reading *seen)
{
    AUTO_FREE char *fetched = path_join(data_directory, "pg_wal/RECOVERYXLOG");
    AUTO_FREE char *path = str_format("%s/pg_wal/%s", data_directory, name);
    AUTO_CLOSE int fd = -1;
    err *e = file_open(path, O_RDWR, &fd);
    /* A recycled file waits under a future name, with old content. */
    if (!e)
        e = err_ignore(ERR_CORRUPT, tablespace_guard(fd, name, fetched, seen));
    if (!e && seen->creates_tablespace)
        e = file_sync(fd, path);
    return err_ignore(ERR_NOT_FOUND, e);
}

/*
 * Guards the last guarded segment once more. Streaming resumes at the start of a segment, which writes the
 * primary's path back. A crash soon after a promotion would replay that record with no fence and no hook. The
 * server always asks for one more segment before it promotes, which is when this runs.
 */
static err *guard_again(const char *data_directory, const char *note, const char *asked_for)
{
    AUTO_BUF buf name = {0};
    wal_name parsed;
    TRY(err_ignore(ERR_NOT_FOUND, file_read_all(note, &name)));
    if (!wal_name_parse(buf_text(&name), &parsed) || text_equal(name.data, asked_for))
        return NULL;
    return guard_in_pg_wal(data_directory, name.data, &(guard_reading){0});
}

err *tablespace_guard_streamed(const char *data_directory, const char *name, bool was_found)
{
    AUTO_FREE char *note = path_join(data_directory, GUARD_AGAIN_FILE);
    wal_name parsed;
    guard_reading seen = {0};
    if (!wal_file_is_of_standby(note) || !wal_name_parse(name, &parsed) || parsed.kind != WAL_SEGMENT)
        return NULL;
    TRY(guard_again(data_directory, note, name));
    if (was_found)
        return NULL;
    ownership_note_running(data_directory);
    if (!fence_stands(data_directory) && !has_come_to_need_fence(data_directory))
        return NULL;
    TRY(fence_raise(data_directory));
    TRY(guard_in_pg_wal(data_directory, name, &seen));
    return seen.creates_tablespace ? file_replace(note, name, strlen(name)) : NULL;
}

char *tablespace_guard_command(void)
{
    AUTO_FREE char *program = process_own_path();
    AUTO_FREE char *word = conf_command_word(program);
    return str_format("%s place-tablespaces %%f; exit 1", word);
}

bool tablespaces_can_be_in_place(int server_version)
{
    int major = major_of(server_version);
    return !major_is_known(major) || minor_of(server_version) >= pg_version_of_major(major)->in_place_since;
}
