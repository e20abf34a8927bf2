#include "recovery/instant/source.h"

#include "archive/fill_hold.h"
#include "base/file.h"
#include "base/hash.h"
#include "base/staged.h"
#include "base/text.h"
#include "fillmap/names.h"

fill_source fill_source_of(const chain *members, const archive *through)
{
    const backup_info *newest = members->items[0].backup;
    fill_source source = {.index_hash = newest->index.hash,
                          .home = str_copy(archive_branch_name(newest->home)),
                          .branch = str_copy(archive_branch_name(through)),
                          .hold_id = random64()};
    VEC_EACH (member, members)
        strings_add(&source.members, str_copy(member->backup->name));
    return source;
}

err *fill_source_save(const fill_source *source, const char *data_directory)
{
    json_t *members = json_array();
    VEC_EACH (name, &source->members)
        json_array_append_new(members, json_text(*name));
    AUTO_JSON json_t *record = json_pack(
        "{so so so so so}", "backups", members, "index_hash", json_u64(source->index_hash), "home",
        json_text(source->home), "branch", json_text(source->branch), "hold", json_u64(source->hold_id));
    AUTO_BUF buf text = {0};
    AUTO_FREE char *path = path_join(data_directory, FILL_SOURCE_FILE);
    json_print(record, 2, &text);
    return file_replace(path, text.data, text.length);
}

err *fill_source_load(const char *data_directory, fill_source *out)
{
    AUTO_FREE char *path = path_join(data_directory, FILL_SOURCE_FILE);
    AUTO_BUF buf text = {0};
    AUTO_JSON json_t *record = NULL;
    *out = (fill_source){0};
    TRY(file_read_all(path, &text));
    TRY(err_wrap(json_parse(&text, &record), "\"%s\"", path));
    const json_t *members = json_object_get(record, "backups");
    for (size_t i = 0; json_is_string(json_array_get(members, i)); i++)
        strings_add(&out->members, str_copy(json_string_value(json_array_get(members, i))));
    out->home = str_copy(json_member_text(record, "home"));
    out->branch = str_copy(json_member_text(record, "branch"));
    return out->members.count > 0 && json_member_u64(record, "index_hash", &out->index_hash) &&
                   json_member_u64(record, "hold", &out->hold_id)
               ? NULL
               : err_new(ERR_CORRUPT, "\"%s\" does not name the backup to fill from", path);
}

void fill_source_free(fill_source *source)
{
    strings_free(&source->members);
    str_replace(&source->home, NULL);
    str_replace(&source->branch, NULL);
}

/* A hold may be in either archive, whichever the credentials may write to. */
typedef struct {
    archive *main, *through, *home;
} holders;

static holders holders_open(const fill_source *source, archive *main)
{
    holders h = {main, source->branch ? archive_open_branch(main, source->branch) : main};
    h.home = text_equal(source->home, source->branch) ? h.through
             : source->home                           ? archive_open_branch(main, source->home)
                                                      : main;
    return h;
}

static void holders_close(holders *h)
{
    if (h->home != h->main && h->home != h->through)
        archive_close(h->home);
    if (h->through != h->main)
        archive_close(h->through);
}

err *fill_source_hold(const fill_source *source, archive *main, const char *data_directory, bool is_thin)
{
    holders h = holders_open(source, main);
    err *e =
        fill_hold_put(h.through, h.home, source->members.items[0], source->hold_id, data_directory, is_thin);
    holders_close(&h);
    return e;
}

err *fill_source_let_go(const fill_source *source, archive *main)
{
    holders h = holders_open(source, main);
    err *e = fill_hold_remove(h.through, h.home, source->hold_id);
    holders_close(&h);
    return err_wrap(e, "give up the hold %s", fill_hold_name(source->hold_id).text);
}

typedef struct {
    const fill_source *source;
    archive *home;
} member_loading;

static err *load_member(void *context, size_t number, void *backups)
{
    const member_loading *loading = context;
    return catalog_get(loading->home, loading->source->members.items[number],
                       (backup_info *)backups + number);
}

err *fill_source_open(const fill_source *source, archive *main, opened_source *out)
{
    size_t count = source->members.count;
    *out = (opened_source){source->home ? archive_open_branch(main, source->home) : NULL,
                           {mem_zeroed(count, sizeof(backup_info)), count, count}};
    member_loading loading = {source, out->branch ? out->branch : main};
    TRY(run_for_each(archive_engine(main)->size.download_connections, out->backups.items, count, load_member,
                     &loading));
    catalog_sort(&out->backups);
    const backup_info *newest = catalog_find(&out->backups, source->members.items[0]);
    if (!newest || newest->index.hash != source->index_hash)
        return err_new(ERR_NOT_FOUND,
                       "backup %s is another than the one that this directory was restored from",
                       source->members.items[0]);
    return chain_open(&out->backups, newest, &out->members);
}

void opened_source_close(opened_source *opened)
{
    chain_free(&opened->members);
    catalog_free(&opened->backups);
    archive_close(opened->branch);
    *opened = (opened_source){0};
}
