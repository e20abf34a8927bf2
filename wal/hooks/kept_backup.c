#include "wal/hooks/kept_backup.h"

#include <string.h>

#include "archive/record.h"
#include "base/file.h"
#include "base/text.h"
#include "wal/objects/expired.h"

#define LABEL_SEGMENT "(file "

/* The segment in which the server's backup starts. The server renames the label once it has read it. */
static label starting_segment(const char *data_directory)
{
    bool is_renamed = !dir_has(data_directory, "backup_label");
    AUTO_FREE char *path = path_join(data_directory, is_renamed ? "backup_label.old" : "backup_label");
    AUTO_BUF buf text = {0};
    err_free(file_read_all(path, &text));
    const char *found = strstr(buf_text(&text), LABEL_SEGMENT);
    return label_of("%.*s", SEGMENT_NAME_LENGTH, found ? found + strlen(LABEL_SEGMENT) : "");
}

/* In the order of the segments in which they start. */
static err *list_backups(archive *a, strings *names)
{
    AUTO_LISTING store_listing listing = {0};
    TRY(store_list(archive_store(a), &(store_query){.prefix = BACKUP_FOLDER, .shallow = true}, &listing));
    VEC_EACH (object, &listing) {
        const char *name = object->key + strlen(BACKUP_FOLDER);
        if (text_ends_with(name, SENTINEL_SUFFIX))
            strings_add(names, str_copy_n(name, strlen(name) - strlen(SENTINEL_SUFFIX)));
    }
    return NULL;
}

/* `*finish` stays 0 unless the backup is permanent. */
static err *read_permanent_finish(archive *a, const char *name, lsn *finish)
{
    AUTO_FREE char *key = str_format(BACKUP_FOLDER "%s/metadata.json", name);
    AUTO_JSON json_t *metadata = NULL;
    TRY(err_ignore(ERR_NOT_FOUND, record_get(archive_store(a), key, JSON_MOST_BYTES, &metadata)));
    if (json_is_true(json_object_get(metadata, "is_permanent")))
        json_member_u64(metadata, "finish_lsn", finish);
    return NULL;
}

static bool resumes_at(const wal_objects *following, const char *backup)
{
    VEC_EACH (object, following)
        if (object->name.kind == WAL_SEGMENT)
            return text_equal(object->text.text, backup_name_segment(backup).text);
    return false;
}

err *kept_backup_ending_at(archive *a, const char *data_directory, const wal_name *missing,
                           uint32_t segment_size, const wal_objects *following, char **backup)
{
    lsn hole = wal_name_start(missing, segment_size), end = 0;
    label origin = starting_segment(data_directory),
          lacking = segment_name(missing->timeline, hole, segment_size);
    AUTO_STRINGS strings names = {0};
    AUTO_WAL_RANGES wal_ranges expired = {0};
    const char *last = NULL, *next = NULL;
    *backup = NULL;
    TRY(list_backups(a, &names));
    VEC_EACH (name, &names) {
        label start = backup_name_segment(*name);
        lsn finish = 0;
        if (!last && !text_equal(start.text, origin.text))
            continue;
        if (strcmp(start.text, lacking.text) >= 0) {
            next = *name;
            break;
        }
        TRY(read_permanent_finish(a, *name, &finish));
        if (!finish)
            return NULL;
        last = *name;
        end = MAX(end, round_up(finish, segment_size));
    }
    /* Expiry keeps one more segment of a backup that ends close to a boundary. */
    if (!last || hole < end || hole > end + segment_size)
        return NULL;
    TRY(expiry_record_add_wal(a, &expired));
    if (wal_ranges_hold(&expired, missing->timeline, hole) ||
        (hole == end && next && resumes_at(following, next)))
        *backup = str_copy(last);
    return NULL;
}
