#include "wal/objects/stamp.h"

#include <sys/stat.h>
#include <time.h>

#include "archive/united.h"
#include "archive/wal_notes.h"
#include "base/crc32c.h"
#include "base/file.h"
#include "base/wire.h"
#include "postgres/control.h"
#include "postgres/pg_wal.h"
#include "postgres/postmaster.h"

/*
 * Each is a skippable frame's magic number and length, then our own tag. The frame with the time comes last.
 */
#define SENT_OPENING                                                                                         \
    "\x5C\x2A\x4D\x18\x20\x00\x00\x00"                                                                       \
    "WALCSENT"
#define TIME_OPENING                                                                                         \
    "\x5C\x2A\x4D\x18\x10\x00\x00\x00"                                                                       \
    "WALCTIME"
#define OPENING_SIZE 16
#define SENT_FIELDS_SIZE 20
#define TIME_SIZE (OPENING_SIZE + 8)

enum { HAS_CLOCK_OFFSET = 1, UNARCHIVED = 2 };

static instant as_instant(struct timespec time)
{
    return time.tv_sec * MICROS_PER_SECOND + time.tv_nsec / 1000;
}

/*
 * When the segment was finished; 0 if unknown. No commit in a later segment was acknowledged before this
 * file's last write. That holds only for a running primary's own file: a standby's, or one that an operator
 * copied in, was written later.
 */
static instant finish_time(const char *path)
{
    AUTO_FREE char *data_directory = wal_file_data_directory(path);
    control cluster = {0};
    struct stat status;
    struct timespec tick = {0};
    err_free(control_read(data_directory, &cluster, NULL));
    if (cluster.state != CLUSTER_IN_PRODUCTION || !server_is_running(data_directory) ||
        !wal_file_is_ready(path) || stat(path, &status) != 0)
        return 0;
    /* A file's time is that of the clock tick before the write. */
    clock_getres(CLOCK_REALTIME_COARSE, &tick);
    return as_instant(status.st_mtim) + as_instant(tick);
}

/*
 * The start of the earliest segment, in the run that ends with this one, that is still marked ready. A
 * segment that is not marked ready is either stored or never will be, as when another archive_command dropped
 * it.
 */
static lsn first_still_to_send(const char *path, const segment_header *header)
{
    wal_name name = {0};
    lsn first = header->page.address;
    wal_name_parse(path_base(path), &name);
    for (int i = 1; i < UPLOAD_AHEAD_WINDOW && first > 0; i++, first -= header->segment_size) {
        AUTO_FREE char *before =
            wal_file_beside(path, segment_name(name.timeline, first - 1, header->segment_size).text);
        if (!wal_file_is_ready(before))
            break;
    }
    return first;
}

wal_stamp stamp_of_file(const char *path, const segment_header *header)
{
    return (wal_stamp){.whole_until = first_still_to_send(path, header), .finished = finish_time(path)};
}

bool stamp_fits(codec c)
{
    return c == CODEC_ZSTD || c == CODEC_LZ4;
}

void stamp_append(const wal_stamp *stamp, codec c, buf *out)
{
    if (!stamp_fits(c))
        return;
    buf_append(out, SENT_OPENING, OPENING_SIZE);
    wire_put(out, stamp->whole_until, 8);
    wire_put(out, stamp->has_clock_offset ? (uint64_t)stamp->clock_offset : 0, 8);
    wire_put(out, (stamp->has_clock_offset ? HAS_CLOCK_OFFSET : 0) | (stamp->unarchived ? UNARCHIVED : 0), 4);
    wire_put(out, crc32c(0, out->data + out->length - SENT_FIELDS_SIZE, SENT_FIELDS_SIZE), 4);
    buf_append(out, TIME_OPENING, OPENING_SIZE);
    wire_put(out, (uint64_t)MAX(stamp->finished, 0), 8);
}

/* What follows `opening`, if that lies `distance` bytes before the end; else NULL. */
static const char *fields_after(const buf *end, size_t distance, const char *opening)
{
    const char *frame = end->length >= distance ? end->data + end->length - distance : NULL;
    return frame && memcmp(frame, opening, OPENING_SIZE) == 0 ? frame + OPENING_SIZE : NULL;
}

err *stamp_parse(const buf *end, wal_stamp *out)
{
    const char *time = fields_after(end, TIME_SIZE, TIME_OPENING);
    const char *sent = fields_after(end, STAMP_SIZE, SENT_OPENING);
    *out = (wal_stamp){.finished = time ? (instant)load_u64(time) : 0};
    if (!sent)
        return NULL;
    if (crc32c(0, sent, SENT_FIELDS_SIZE) != load_u32(sent + SENT_FIELDS_SIZE))
        return err_new(ERR_CORRUPT, "its stamp fails its checksum");
    out->whole_until = load_u64(sent);
    out->clock_offset = (int64_t)load_u64(sent + 8);
    out->has_clock_offset = load_u32(sent + 16) & HAS_CLOCK_OFFSET;
    out->unarchived = load_u32(sent + 16) & UNARCHIVED;
    return NULL;
}

static err *keep_end(void *context, const void *data, size_t length)
{
    buf *end = ((end_keeper *)context)->end;
    size_t wanted = ((end_keeper *)context)->wanted;
    size_t taken = MIN(length, wanted), dropped = MAX(end->length + taken, wanted) - wanted;
    if (dropped > 0)
        memmove(end->data, end->data + dropped, end->length - dropped);
    buf_truncate(end, end->length - dropped);
    buf_append(end, (const char *)data + length - taken, taken);
    return NULL;
}

sink end_keeper_sink(end_keeper *keeper)
{
    return (sink){keep_end, keeper};
}

static err *read_stored(archive *a, const char *key, uint64_t size, size_t following, wal_stamp *out)
{
    AUTO_BUF buf end = {0};
    end_keeper keeper = {&end, STAMP_SIZE + following};
    sink keep = end_keeper_sink(&keeper);
    *out = (wal_stamp){0};
    /* An encrypted object can only be read from its start. */
    TRY(archive_keys(a)->keys.count == 0
            ? store_read(archive_store(a), key, size - MIN(size, keeper.wanted), keeper.wanted, keep, NULL)
            : wal_note_read_trailer(a, key, archive_read(a, key, archive_form_in(a, CODEC_NONE), keep),
                                    &end));
    buf_truncate(&end, end.length - MIN(end.length, following));
    return err_wrap(stamp_parse(&end, out), "read %s/%s", archive_location(a), key);
}

typedef struct {
    const char *name; /* of a segment; or else the key of an object, with the next two */
    uint64_t size;
    size_t following;
    wal_stamp *out;
} stamp_request;

static err *read_by_key(archive *member, void *argument)
{
    const stamp_request *r = argument;
    return read_stored(member, r->name, r->size, r->following, r->out);
}

err *stamp_read_object(archive *a, const char *key, uint64_t size, size_t following, wal_stamp *out)
{
    return archive_try_members(a, read_by_key, &(stamp_request){key, size, following, out});
}

static err *read_by_name(archive *member, void *argument)
{
    const stamp_request *r = argument;
    archive *holder = member;
    wal_object found = {0};
    TRY(wal_object_locate(member, r->name, &found, &holder));
    AUTO_FREE char *key = wal_object_key(r->name, found.codec);
    return stamp_fits(found.codec) ? read_stored(holder, key, found.size, 0, r->out) : NULL;
}

err *stamp_read(archive *a, const char *name, wal_stamp *out)
{
    *out = (wal_stamp){0};
    return err_ignore(ERR_NOT_FOUND,
                      archive_try_members(a, read_by_name, &(stamp_request){name, .out = out}));
}
