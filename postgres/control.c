#include "postgres/control.h"

#include "base/crc32c.h"
#include "base/file.h"
#include "base/task.h"
#include "base/wire.h"

#define READ_ATTEMPTS 50

/* The offsets are those of PostgreSQL's ControlFileData on a 64-bit machine. */
err *control_parse(const buf *bytes, control *out)
{
    if (bytes->length < 296)
        return err_new(ERR_CORRUPT, "it has only %zu bytes", bytes->length);
    const char *at = bytes->data;
    uint32_t version = load_u32(at + 8);
    if (version != 1300 && version != 1700 && version != 1800)
        return err_new(ERR_INVALID, "its format is %u, and wal-c knows those of PostgreSQL 13 to 18",
                       version);
    size_t crc_offset = version == 1800 ? 292 : 288;
    if (crc32c(0, at, crc_offset) != load_u32(at + crc_offset))
        return err_new(ERR_CORRUPT, "it fails its checksum");
    *out = (control){.system_id = load_u64(at),
                     .catalog_version = load_u32(at + 12),
                     .state = load_u32(at + 16),
                     .checkpoint = load_u64(at + 32),
                     .timeline = load_u32(at + 48),
                     .logs_whole_pages = at[56] != 0,
                     .min_recovery_point = load_u64(at + 136),
                     .min_recovery_timeline = load_u32(at + 144),
                     .page_size = load_u32(at + 216),
                     .pages_per_file = load_u32(at + 220),
                     .segment_size = load_u32(at + 228),
                     .has_checksums = load_u32(at + 252) != 0};
    memcpy(&out->limits, at + 180, sizeof out->limits);
    return segment_size_is_valid(out->segment_size) ? NULL
                                                    : err_new(ERR_CORRUPT, "its segment size is impossible");
}

err *control_read_with(err *(*read)(void *context, const char *path, buf *content), void *context,
                       const char *path, control *out, buf *bytes)
{
    AUTO_BUF buf scratch = {0};
    if (!bytes)
        bytes = &scratch;
    for (int attempt = 1;; attempt++) {
        buf_truncate(bytes, 0);
        TRY(read(context, path, bytes));
        err *e = control_parse(bytes, out);
        if (!err_is(e, ERR_CORRUPT) || attempt == READ_ATTEMPTS)
            return err_wrap(e, "\"%s\"", path);
        err_free(e);
        TRY(cancel_sleep(0.01));
    }
}

static err *read_local(void *unused, const char *path, buf *content)
{
    (void)unused;
    return file_read_all(path, content);
}

err *control_read(const char *data_directory, control *out, buf *bytes)
{
    AUTO_FREE char *path = path_join(data_directory, CONTROL_PATH);
    return control_read_with(read_local, NULL, path, out, bytes);
}
