#include "wal/objects/wal_metadata.h"

#include <string.h>
#include <sys/stat.h>

#include "archive/record.h"
#include "archive/wal_objects.h"
#include "base/file.h"
#include "base/text.h"
#include "postgres/pg_wal.h"

#define SERIES_DIGITS (SEGMENT_NAME_LENGTH - 1)
/* The 16 segments of a series, with room for their backup history files. */
#define SERIES_OBJECTS 64

/* When the file of this name beside `path` was last written; 0 if it is not there. */
static instant written_at(const char *path, const char *name)
{
    AUTO_FREE char *beside = wal_file_beside(path, name);
    struct stat status;
    if (text_equal(path, path_base(path)) || stat(beside, &status) != 0)
        return 0;
    return status.st_mtim.tv_sec * MICROS_PER_SECOND + status.st_mtim.tv_nsec / 1000;
}

static void add_note(json_t *notes, const char *name, instant written)
{
    json_object_set_new(notes, name,
                        json_pack("{ss ss}", "created_time", format_instant(written).text, "date_fmt",
                                  "%Y-%m-%dT%H:%M:%S.%fZ"));
}

/*
 * Nothing is kept between pushes, so a segment that has left pg_wal gets the time at which it was stored. One
 * that is neither there nor stored yet, though an earlier one is, is being uploaded beside the last.
 */
static err *add_series(archive *a, const char *path, const char *series, instant last, json_t *notes)
{
    AUTO_WAL_OBJECTS wal_objects stored = {0};
    TRY(wal_objects_list(a, label_of("%s0", series).text, SERIES_OBJECTS, &stored));
    for (unsigned digit = 0; digit < 0xF; digit++) {
        label name = label_of("%s%X", series, digit);
        instant written = written_at(path, name.text);
        VEC_EACH (object, &stored)
            if (!written && text_equal(object->text.text, name.text))
                written = object->modified;
        if (written || json_object_size(notes) > 0)
            add_note(notes, name.text, written ? written : last);
    }
    return NULL;
}

err *wal_metadata_store(archive *a, const char *path)
{
    const char *mode = archive_settings(a)->wal_metadata, *name = path_base(path);
    bool ends_series =
        text_equal(mode, "bulk") && strlen(name) == SEGMENT_NAME_LENGTH && name[SERIES_DIGITS] == 'F';
    if (!ends_series && !text_equal(mode, "individual"))
        return NULL;
    AUTO_JSON json_t *notes = json_object();
    label stem = ends_series ? label_of("%.*s", SERIES_DIGITS, name) : label_of("%s", name);
    instant written = written_at(path, name);
    written = written ? written : clock_now();
    if (ends_series)
        TRY(add_series(a, path, stem.text, written, notes));
    add_note(notes, name, written);
    AUTO_FREE char *key = str_format(WAL_FOLDER "%s.json", stem.text);
    return err_ignore(ERR_CONFLICT, record_create(archive_store(a), key, notes, RECORD_COMPACT));
}
