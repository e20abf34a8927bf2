#include "backup/push/manifest.h"

#include "backup/format/layout.h"
#include "storage/upload.h"

/*
 * WAL-G's deltas skip a file whose time equals the parent's. No real file has this time, so none is skipped.
 */
#define CONSTANT_TIME "1970-01-01T00:00:01Z"

static err *write_file_list(const source *files, const change_list *changes, sink out)
{
    AUTO_BUF buf text = {0};
    const char *separator = "";
    buf_puts(&text, "{\"Files\":{");
    VEC_EACH (entry, &files->entries) {
        if (entry->vanished)
            continue;
        AUTO_FREE char *name = str_format("/%s", entry->path);
        AUTO_JSON json_t *quoted = json_text(name);
        buf_puts(&text, separator);
        separator = ",";
        json_print(quoted, 0, &text);
        entry_kind kind = changes ? changes->files[entry - files->entries.items].kind : ENTRY_WHOLE;
        buf_printf(&text,
                   ":{\"IsIncremented\":%s,\"IsSkipped\":%s,\"MTime\":\"" CONSTANT_TIME
                   "\",\"UpdatesCount\":0}",
                   kind == ENTRY_INCREMENT ? "true" : "false", kind == ENTRY_UNCHANGED ? "true" : "false");
        if (text.length >= 256 * KIB) {
            TRY(sink_write(out, text.data, text.length));
            buf_truncate(&text, 0);
        }
    }
    buf_puts(&text, "}}");
    return sink_write(out, text.data, text.length);
}

static upload *start_object(archive *a, task_group *group, const char *backup, const char *object)
{
    AUTO_FREE char *key = backup_key(backup, object);
    return upload_new(archive_engine(a), archive_store(a), group, key, 0);
}

err *manifest_put(archive *a, task_group *group, backup_info *backup, const backup_index *index,
                  const source *files, const change_list *changes)
{
    AUTO_BUF buf root = {0};
    AUTO_FREE char *root_key = index_key(backup->name, NULL);
    backup_index_encode(index, &root);
    TRY(index_object_put(a, group, root_key, &root, &backup->index));
    backup->has_index = true;

    AUTO_BUF buf metadata = {0};
    metadata_encode(backup, &metadata);
    upload *u = start_object(a, group, backup->name, METADATA_OBJECT);
    TRY(upload_end(u, sink_write(upload_sink(u), metadata.data, metadata.length)));
    u = start_object(a, group, backup->name, FILE_LIST_OBJECT);
    return upload_end(u, write_file_list(files, changes, upload_sink(u)));
}

err *manifest_check_parts(archive *a, const backup_info *backup, const backup_index *index)
{
    AUTO_FREE char *folder = backup_key(backup->name, "");
    AUTO_LISTING store_listing stored = {0};
    /* Each part has an index object, and then there are the root, the names, two metadata files and the
     * outline. */
    size_t written = 2 * index->parts.count + 4;
    written += (size_t)(backup->outline.list.size > 0) + (backup->outline.pack.size > 0) +
               (backup->outline.hot.size > 0);
    TRY(store_list(archive_store(a), &(store_query){.prefix = folder}, &stored));
    if (stored.count != written)
        return err_hint(
            err_new(ERR_CORRUPT, "%s holds %zu objects instead of %zu", folder, stored.count, written),
            "something else has changed that folder; take the backup again");
    VEC_EACH (part, &index->parts) {
        AUTO_FREE char *key = part_key(backup->name, part->name, index->codec);
        const store_object *found = store_listing_find(&stored, key);
        if (!found || found->size != part->stored_size)
            return err_new(ERR_CORRUPT, "%s is not stored as it was written", key);
    }
    return NULL;
}
