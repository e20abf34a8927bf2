#include "backup/format/file_list.h"

#include "backup/format/layout.h"
#include "backup/format/sealed.h"

#define MAGIC "WALCLIST"
/* A path may borrow this much of the one before it. That also bounds how far a list can expand. */
#define MOST_SHARED 255

void file_list_begin(index_seal root, buf *out)
{
    outline_put_opening(out, MAGIC, root);
}

void file_list_add_section(const part_index *part, buf *out)
{
    const char *previous = "";
    wire_put(out, part->entries.count, 4);
    VEC_EACH (entry, &part->entries) {
        size_t shared = 0;
        while (shared < MOST_SHARED && previous[shared] && previous[shared] == entry->path[shared])
            shared++;
        wire_put(out, shared, 1);
        wire_put_text(out, entry->path + shared);
        wire_put(out, entry->kind == ENTRY_DIRECTORY, 1);
        wire_put(out, entry->mode & 0777, 2);
        wire_put(out, entry->size, 8);
        previous = entry->path;
    }
}

static void decode_section(wire *in, const index_part *part, uint32_t number, listed_file_visitor visit,
                           void *context)
{
    AUTO_BUF buf path = {0};
    uint64_t count = wire_get(in, 4), file_bytes = 0;
    in->failed |= count > PART_ENTRIES;
    for (uint64_t i = 0; i < count && !in->failed; i++) {
        size_t shared = wire_get(in, 1);
        AUTO_FREE char *rest = wire_get_text(in);
        in->failed |= shared > path.length;
        buf_truncate(&path, MIN(shared, path.length));
        buf_puts(&path, rest);
        listed_file file = {buf_text(&path), wire_get(in, 1), .part = number};
        file.mode = (uint32_t)wire_get(in, 2) & 0777;
        file.size = wire_get(in, 8);
        file_bytes += file.size;
        in->failed |= !index_allows_entry(file.path, file.is_directory, file.size) ||
                      (i == 0 && !text_equal(file.path, part->first_path));
        if (!in->failed)
            visit(context, &file);
    }
    in->failed |= file_bytes != part->file_bytes;
}

err *file_list_decode(const buf *bytes, index_seal root, const backup_index *index, listed_file_visitor visit,
                      void *context)
{
    wire in;
    TRY(outline_open_wire(bytes, MAGIC, root, &in));
    for (size_t number = 0; number < index->parts.count && !in.failed; number++)
        decode_section(&in, &index->parts.items[number], (uint32_t)number, visit, context);
    return index_close_wire(&in);
}

err *file_list_load(const backup_info *backup, const backup_index *index, listed_file_visitor visit,
                    void *context)
{
    AUTO_FREE char *key = index_key(backup->name, FILE_NAMES_OBJECT);
    AUTO_BUF buf bytes = {0};
    TRY(index_object_get(backup->home, key, backup->outline.list, FILE_NAMES_LIMIT, &bytes));
    return store_name_object(archive_store(backup->home), key,
                             file_list_decode(&bytes, backup->index, index, visit, context));
}
