#include "postgres/control.h"

#include "base/crc32c.h"
#include "base/file.h"
#include "base/task.h"
#include "base/wire.h"
#include "postgres/version_check.h"
#include "postgres/versions.h"

#define READ_ATTEMPTS 50
#define VERSION_AT 8

err *control_parse(const buf *bytes, control *out)
{
    const char *at = bytes->data;
    const control_layout *layout = NULL;
    if (bytes->length >= VERSION_AT + sizeof(uint32_t)) {
        TRY(version_check_control(load_u32(at + VERSION_AT)));
        layout = control_layout_of(load_u32(at + VERSION_AT));
    }
    if (!layout || bytes->length < layout->crc + sizeof(uint32_t))
        return err_new(ERR_CORRUPT, "it has only %zu bytes", bytes->length);
    if (crc32c(0, at, layout->crc) != load_u32(at + layout->crc))
        return err_new(ERR_CORRUPT, "it fails its checksum");
    *out = (control){.system_id = load_u64(at),
                     .catalog_version = load_u32(at + 12),
                     .state = load_u32(at + 16),
                     .checkpoint = load_u64(at + 32),
                     .timeline = load_u32(at + 48),
                     .logs_whole_pages = at[56] != 0,
                     .min_recovery_point = load_u64(at + layout->min_recovery_point),
                     .min_recovery_timeline = load_u32(at + layout->min_recovery_point + sizeof(lsn)),
                     .page_size = load_u32(at + layout->page_size),
                     .pages_per_file = load_u32(at + layout->page_size + sizeof(uint32_t)),
                     .segment_size = load_u32(at + layout->segment_size),
                     .has_checksums = load_u32(at + layout->checksums) != 0};
    memcpy(&out->limits, at + layout->limits, sizeof out->limits);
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
