#include "wal/stamp.h"

#include <sys/stat.h>
#include <time.h>

#include "base/file.h"
#include "base/wire.h"
#include "postgres/control.h"
#include "postgres/server.h"
#include "wal/objects.h"
#include "wal/push.h"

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
static instant finished_at(const char *path)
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

err *stamp_append(instant finished, sink out)
{
    if (finished <= 0)
        return NULL;
    AUTO_BUF buf stamp = {0};
    buf_append(&stamp, OPENING, OPENING_SIZE);
    wire_put(&stamp, (uint64_t)finished, 8);
    return sink_write(out, stamp.data, stamp.length);
}

err *stamp_write(const char *path, sink out)
{
    return stamp_append(finished_at(path), out);
}

static err *keep_end(void *context, const void *data, size_t length)
{
    buf_append(context, data, length);
    return NULL;
}

err *stamp_read(archive *a, const char *name, instant *finished)
{
    wal_name parsed;
    wal_route route = {0};
    AUTO_WAL_OBJECTS wal_objects found = {0};
    *finished = 0;
    if (wal_name_parse(name, &parsed))
        TRY(archive_route(a, &parsed, &route));
    if (route.holder)
        TRY(wal_objects_list(route.holder, name, 1, &found));
    if (found.count == 0 || strcmp(found.items[0].text.text, name) != 0 || !found.items[0].readable ||
        found.items[0].size < STAMP_SIZE)
        return NULL;
    AUTO_FREE char *key = wal_object_key(name);
    AUTO_BUF buf end = {0};
    TRY(store_read(route.holder->store, key, found.items[0].size - STAMP_SIZE, STAMP_SIZE,
                   (sink){keep_end, &end}, NULL));
    if (end.length == STAMP_SIZE && memcmp(end.data, OPENING, OPENING_SIZE) == 0)
        *finished = (instant)load_u64(end.data + OPENING_SIZE);
    return NULL;
}
