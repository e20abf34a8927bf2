#include "backup/format/hot_list.h"

#include "backup/format/layout.h"
#include "backup/format/sealed.h"

#define MAGIC "WALCHEAT"
/* Only relation files are listed, and their paths are far shorter than 240 bytes. */
#define OBJECT_LIMIT (MOST_HOT_RANGES * (uint64_t)256)

void hot_list_encode(index_seal root, const hot_ranges *ranges, buf *out)
{
    outline_put_opening(out, MAGIC, root);
    wire_put(out, ranges->count, 4);
    VEC_EACH (range, ranges) {
        wire_put_text(out, range->path);
        wire_put(out, range->first_page, 4);
        wire_put(out, range->pages, 1);
    }
}

err *hot_list_decode(const buf *bytes, index_seal root, hot_ranges *out)
{
    wire in;
    TRY(outline_open_wire(bytes, MAGIC, root, &in));
    uint64_t count = wire_get(&in, 4);
    in.failed |= count > MOST_HOT_RANGES;
    for (; count > 0 && !in.failed; count--) {
        hot_range range = {wire_get_text(&in)};
        range.first_page = (uint32_t)wire_get(&in, 4);
        range.pages = (uint32_t)wire_get(&in, 1);
        in.failed |=
            range.first_page % HOT_RANGE_PAGES != 0 || range.pages == 0 || range.pages > HOT_RANGE_PAGES ||
            !index_allows_entry(range.path, false, ((uint64_t)range.first_page + range.pages) * HASHED_PAGE);
        VEC_PUSH(out, range);
    }
    return index_close_wire(&in);
}

err *hot_list_load(const backup_info *backup, hot_ranges *out)
{
    AUTO_FREE char *key = index_key(backup->name, HOT_LIST_OBJECT);
    AUTO_BUF buf bytes = {0};
    if (backup->outline.hot.size == 0)
        return NULL;
    TRY(index_object_get(backup->home, key, backup->outline.hot, OBJECT_LIMIT, &bytes));
    return store_name_object(archive_store(backup->home), key, hot_list_decode(&bytes, backup->index, out));
}

void hot_ranges_free(hot_ranges *ranges)
{
    VEC_EACH (range, ranges)
        free(range->path);
    VEC_FREE(ranges);
}
