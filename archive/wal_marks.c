#include "archive/wal_marks.h"

#include <string.h>

#include "archive/state.h"
#include "base/text.h"

static const struct {
    const char *extension;
    const char *content; /* for whoever comes across the object */
} kinds[] = {
    [MARK_WHOLE] = {".whole", "wal-c: the server had no WAL before this place left to send.\n"},
    [MARK_MINIMAL] = {".minimal", "wal-c: the server ran with wal_level = minimal from this place on.\n"},
};

bool wal_mark_parse(const char *file, wal_mark *out)
{
    *out = (wal_mark){0};
    if (strlen(file) <= SEGMENT_NAME_LENGTH || file[SEGMENT_NAME_LENGTH] != '.')
        return false;
    const char *offset = file + SEGMENT_NAME_LENGTH + 1;
    if (strspn(offset, "0123456789ABCDEF") != 8)
        return false;
    out->offset = (uint32_t)strtoul(offset, NULL, 16);
    for (; out->kind < COUNT_OF(kinds); out->kind++)
        if (text_equal(offset + 8, kinds[out->kind].extension))
            return wal_name_parse(label_of("%.*s", SEGMENT_NAME_LENGTH, file).text, &out->segment) &&
                   out->segment.kind == WAL_SEGMENT;
    return false;
}

lsn wal_mark_position(const wal_mark *mark, uint32_t segment_size)
{
    lsn start = wal_name_start(&mark->segment, segment_size);
    return start == LSN_NEVER || mark->offset >= segment_size ? LSN_NEVER : start + mark->offset;
}

err *wal_mark_store(archive *a, wal_mark_kind kind, timeline_id timeline, lsn position, uint32_t segment_size)
{
    label segment = segment_name(timeline, position, segment_size);
    AUTO_FREE char *key = str_format(WAL_FOLDER "%s.%08X%s", segment.text,
                                     (uint32_t)(position % segment_size), kinds[kind].extension);
    wal_name name;
    wal_route route;
    wal_name_parse(segment.text, &name);
    TRY(archive_route(a, &name, &route));
    if (!route.holder)
        return NULL;
    return err_ignore(ERR_CONFLICT, store_create_bytes(route.holder->store, key, kinds[kind].content,
                                                       strlen(kinds[kind].content)));
}
