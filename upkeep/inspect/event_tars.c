/*
 * Such a part cannot be entered in the middle, so there is one pass, which keeps whatever may be asked for
 * later. A small chain is read whole. Of a large one, only the parts are read that its lists show to hold the
 * main catalogs.
 */
#include "upkeep/inspect/event_tars.h"

#include <string.h>

#include "backup/tar_stream/tar_chain.h"
#include "base/path.h"
#include "base/progress.h"
#include "base/text.h"
#include "postgres/catalog_rows.h"
#include "postgres/data_files.h"
#include "postgres/heap_rows.h"

#define SMALL_CHAIN (256 * MIB)
#define LONGEST_DOWNLOAD (4 * GIB)
/* A moved catalog cannot be told from a table here, so the two share what is kept of small files. */
#define LARGEST_SMALL_FILE MIB
#define MOST_OF_SMALL_FILES (64 * MIB)
#define MOST_OF_CATALOGS (256 * MIB)

typedef struct {
    gathered_files *out;
    const tar_backup *tars;
    uint64_t of_small_files, of_catalogs;
} gathering;

static buf *kept_file(const gathered_files *files, const char *path)
{
    const json_t *place = json_object_get(files->places, path);
    return place ? &files->contents.items[json_integer_value(place)] : NULL;
}

const buf *gathered_files_find(const gathered_files *files, const char *path)
{
    return kept_file(files, path);
}

/* Counts the file against its limit. */
static bool has_room_for(gathering *g, const streamed_file *file, size_t held)
{
    relation_file relation = {0};
    bool is_table =
        relation_file_parse(file->path, &relation) && relation.fork == FORK_MAIN && relation.file_number == 0;
    bool is_catalog = text_ends_with(file->path, "/" CATALOG_MAP_NAME) ||
                      (is_table && (relation.node == PG_CLASS || relation.node == PG_NAMESPACE ||
                                    relation.node == PG_INHERITS || relation.node == PG_DATABASE));
    bool is_useful = text_starts_with(file->path, "pg_xact/") ||
                     (is_table && (relation.node >= FIRST_USER_OID || system_catalog_is_read(relation.node)));
    uint64_t *total = is_catalog ? &g->of_catalogs : &g->of_small_files;
    uint64_t growth = file->size - MIN(held, file->size);
    bool fits = is_catalog
                    ? growth <= MOST_OF_CATALOGS - *total
                    : is_useful && file->size <= LARGEST_SMALL_FILE && growth <= MOST_OF_SMALL_FILES - *total;
    *total += fits ? growth : 0;
    return fits;
}

static err *admit(void *context, const stored_part *part, tar_entry_type type, streamed_file *file,
                  bool *taken)
{
    (void)part;
    gathering *g = context;
    const described_file *listed = contents_find(&g->tars->contents, file->path);
    buf *earlier = kept_file(g->out, file->path);
    file->is_increment = listed && listed->is_incremented && g->tars->member->backup->parent;
    *taken = type == ENTRY_IS_FILE && (earlier || !file->is_increment);
    return NULL;
}

static err *open_file(void *context, const streamed_file *file, void **handle)
{
    gathering *g = context;
    buf *content = kept_file(g->out, file->path);
    if (!has_room_for(g, file, content ? content->length : 0)) {
        json_object_del(g->out->places, file->path);
        return NULL;
    }
    if (!content) {
        json_object_set_new_nocheck(g->out->places, file->path,
                                    json_integer((json_int_t)g->out->contents.count));
        VEC_PUSH(&g->out->contents, (buf){0});
        content = VEC_LAST(&g->out->contents);
    }
    buf_truncate(content, MIN(content->length, file->size));
    size_t added = file->size - content->length;
    memset(buf_extend(content, added), 0, added);
    *handle = content;
    return NULL;
}

static err *write_pages(void *handle, uint64_t offset, const uint8_t *bytes, size_t length)
{
    buf *content = handle;
    if (offset < content->length)
        memcpy(content->data + offset, bytes, MIN(length, content->length - offset));
    return NULL;
}

static bool is_read(const tar_chain *c, const tar_backup *tars, const stored_part *part)
{
    bool is_needed = tar_chain_stored_size(c) <= SMALL_CHAIN || tars->contents.parts.count == 0;
    /* The name in the list may have another extension than the object, or none. */
    const char *name = path_base(part->key);
    size_t stem = strcspn(name, ".");
    VEC_EACH (listed, &tars->contents.parts_with_catalogs)
        is_needed |= strcspn(*listed, ".") == stem && strncmp(*listed, name, stem) == 0;
    return is_needed;
}

static err *read_members(const tar_chain *c, gathering *g, progress *bar)
{
    file_visitor keeper = {.open = open_file, .write = write_pages, .context = g};
    for (size_t i = c->members.count; i-- > 0;) {
        g->tars = &c->members.items[i];
        VEC_EACH (part, &g->tars->parts)
            if (is_read(c, g->tars, part))
                TRY(part_read(&(part_reading){g->tars->member, part, admit, g, &keeper, bar, NULL,
                                              g->tars->contents.files.count}));
    }
    return NULL;
}

static err *gather(const tar_chain *c, gathered_files *out)
{
    uint64_t download = 0;
    for (size_t i = 0; i < c->members.count; i++)
        VEC_EACH (part, &c->members.items[i].parts)
            download += is_read(c, &c->members.items[i], part) ? part->size : 0;
    if (download > LONGEST_DOWNLOAD)
        return err_new(ERR_INVALID, "finding them would take too long a download");
    progress *bar = progress_start("reading the catalogs", download);
    err *e = read_members(c, &(gathering){out}, bar);
    progress_end(bar);
    return e;
}

err *gathered_files_load(chain *members, gathered_files *out)
{
    tar_chain c;
    *out = (gathered_files){.places = json_object()};
    err *e = tar_chain_open(members, &c);
    if (!e)
        e = gather(&c, out);
    if (e)
        json_object_clear(out->places);
    tar_chain_free(&c);
    return e;
}

void gathered_files_free(gathered_files *files)
{
    VEC_EACH (content, &files->contents)
        buf_free(content);
    VEC_FREE(&files->contents);
    json_decref(files->places);
}
