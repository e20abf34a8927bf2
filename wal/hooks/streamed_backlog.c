#include "wal/hooks/streamed_backlog.h"

#include <stdio.h>

#include "archive/wal_objects.h"
#include "base/file.h"
#include "base/log.h"
#include "base/text.h"

/* Room in a listing for the backup history files, and the other codecs, among the segments. */
#define OTHER_OBJECTS 64

typedef struct {
    archive *archive;
    char *status_directory;
    strings statuses;
    uint32_t segment_size;
} backlog;

/* The segment that holds the fork is archived as the new timeline's first. */
static void list_streamed(const backlog *b, const history_span *span, strings *names)
{
    uint32_t size = b->segment_size;
    VEC_EACH (status, &b->statuses) {
        label text = label_of("%.*s", SEGMENT_NAME_LENGTH, *status);
        wal_name name;
        if (!text_equal(*status, label_of("%s.done", text.text).text) || !wal_name_parse(text.text, &name) ||
            name.kind != WAL_SEGMENT || name.timeline != span->timeline)
            continue;
        if (wal_name_start(&name, size) < segment_start(span->end, size))
            strings_add(names, str_copy(text.text));
    }
}

static err *mark_ready(const backlog *b, const char *name)
{
    AUTO_FREE char *done = str_format("%s/%s.done", b->status_directory, name);
    AUTO_FREE char *ready = str_format("%s/%s.ready", b->status_directory, name);
    log_info("the old primary did not archive %s, so this server will", name);
    return rename(done, ready) == 0 ? NULL : err_ignore(ERR_NOT_FOUND, err_errno("rename \"%s\"", done));
}

static err *offer_span(const backlog *b, const history_span *span)
{
    AUTO_STRINGS strings names = {0}, stored = {0};
    AUTO_WAL_OBJECTS wal_objects objects = {0};
    list_streamed(b, span, &names);
    if (names.count == 0 || archive_inherits(b->archive, span->timeline))
        return NULL;
    TRY(wal_objects_list(b->archive, names.items[0], 2 * names.count + OTHER_OBJECTS, &objects));
    VEC_EACH (object, &objects)
        strings_add(&stored, str_copy(object->text.text));
    VEC_EACH (name, &names)
        TRY(strings_contain(&stored, *name) ? NULL : mark_ready(b, *name));
    return NULL;
}

static err *offer(backlog *b, const char *data_directory, timeline_id promoted)
{
    AUTO_FREE char *path = str_format("%s/pg_wal/%s", data_directory, history_name(promoted).text);
    AUTO_BUF buf text = {0};
    AUTO_HISTORY history ancestry = {0};
    cluster_identity owner;
    TRY(archive_owner(b->archive, &owner));
    b->segment_size = owner.segment_size;
    TRY(file_read_all(path, &text));
    TRY(history_parse(promoted, &text, &ancestry));
    TRY(dir_list(b->status_directory, &b->statuses));
    for (size_t i = 0; b->segment_size && i + 1 < ancestry.count; i++)
        TRY(offer_span(b, &ancestry.items[i]));
    return NULL;
}

err *streamed_backlog_offer(archive *a, const char *data_directory, timeline_id promoted)
{
    backlog b = {a, path_join(data_directory, "pg_wal/archive_status")};
    err *e = offer(&b, data_directory, promoted);
    strings_free(&b.statuses);
    free(b.status_directory);
    return err_wrap(e, "look for segments that the old primary did not archive");
}
