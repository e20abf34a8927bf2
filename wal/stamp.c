#include "wal/stamp.h"

#include <sys/stat.h>
#include <time.h>

#include "base/wire.h"
#include "postgres/control.h"
#include "postgres/pg_wal.h"
#include "postgres/server.h"
#include "wal/objects.h"

/* A skippable frame's magic number and length, then our own tag. */
#define OPENING                                                                                              \
    "\x5C\x2A\x4D\x18\x10\x00\x00\x00"                                                                       \
    "WALCTIME"
#define OPENING_SIZE (sizeof OPENING - 1)
#define STAMP_SIZE (OPENING_SIZE + 8)

static instant as_instant(struct timespec time)
{
    return time.tv_sec * MICROS_PER_SECOND + time.tv_nsec / 1000;
}

/*
 * No later commit is acknowledged before the segment's last write. A standby's copy, or a file that an
 * operator has copied in, was written later than that, so only a running primary's own file counts.
 */
instant stamp_of_file(const char *path)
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

static bool takes_stamps(codec c)
{
    return c == CODEC_ZSTD || c == CODEC_LZ4;
}

void stamp_append(instant finished, codec c, buf *out)
{
    if (finished <= 0 || !takes_stamps(c))
        return;
    buf_append(out, OPENING, OPENING_SIZE);
    wire_put(out, (uint64_t)finished, 8);
}

static err *keep_end(void *context, const void *data, size_t length)
{
    buf *end = context;
    size_t taken = MIN(length, STAMP_SIZE), dropped = MAX(end->length + taken, STAMP_SIZE) - STAMP_SIZE;
    if (dropped > 0)
        memmove(end->data, end->data + dropped, end->length - dropped);
    buf_truncate(end, end->length - dropped);
    buf_append(end, (const char *)data + length - taken, taken);
    return NULL;
}

/* An encrypted object can only be read from its start. */
static err *read_end(archive *a, const wal_object *object, buf *end)
{
    AUTO_FREE char *key = wal_object_key(object->text.text, object->codec);
    if (a->form.keys->keys.count == 0)
        return store_read(a->store, key, object->size - STAMP_SIZE, STAMP_SIZE, (sink){keep_end, end}, NULL);
    return archive_read(a, key, archive_form_in(a, CODEC_NONE), (sink){keep_end, end});
}

err *stamp_read(archive *a, const char *name, instant *finished)
{
    archive *holder = a;
    wal_object found = {0};
    *finished = 0;
    err *e = wal_object_locate(a, name, &found, &holder);
    if (e || !takes_stamps(found.codec) || found.size < STAMP_SIZE)
        return err_ignore(ERR_NOT_FOUND, e);
    AUTO_BUF buf end = {0};
    TRY(read_end(holder, &found, &end));
    if (end.length == STAMP_SIZE && memcmp(end.data, OPENING, OPENING_SIZE) == 0)
        *finished = (instant)load_u64(end.data + OPENING_SIZE);
    return NULL;
}
