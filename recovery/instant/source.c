#include "recovery/instant/source.h"

#include "archive/fill_hold.h"
#include "archive/united.h"
#include "backup/catalog/copies.h"
#include "backup/catalog/readings.h"
#include "base/file.h"
#include "base/hash.h"
#include "base/log.h"
#include "base/staged.h"
#include "base/text.h"
#include "fillmap/names.h"

static uint64_t moment_of(const backup_info *backup)
{
    uint64_t facts[] = {backup->system_id, backup->start, backup->finish, (uint64_t)backup->start_time};
    return hash64(facts, sizeof facts, 0) | 1;
}

fill_source fill_source_of(const chain *members, const archive *through)
{
    const backup_info *newest = members->items[0].backup;
    fill_source source = {.index_hash = newest->index.hash,
                          .home = str_copy(archive_branch_name(newest->home)),
                          .branch = str_copy(archive_branch_name(through)),
                          .hold_id = random64(),
                          .moment = moment_of(newest)};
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
    json_t *damaged = json_array();
    VEC_EACH (name, &source->damaged_in)
        json_array_append_new(damaged, json_text(*name));
    json_object_set_new(record, "moment", json_u64(source->moment));
    json_object_set_new(record, "damaged_in", damaged);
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
    const json_t *damaged = json_object_get(record, "damaged_in");
    for (size_t i = 0; json_is_string(json_array_get(damaged, i)); i++)
        strings_add(&out->damaged_in, str_copy(json_string_value(json_array_get(damaged, i))));
    json_member_u64(record, "moment", &out->moment);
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
    strings_free(&source->damaged_in);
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

static bool is_copy_of(const fill_source *source, const catalog *backups, const backup_info *backup)
{
    return source->members.count > 0 && text_equal(backup->name, source->members.items[0]) &&
           catalog_chain_is_whole(backups, backup) &&
           (backup->index.hash == source->index_hash || moment_of(backup) == source->moment);
}

static bool is_untried(const fill_source *source, const backup_info *backup)
{
    return !strings_contain(&source->damaged_in, archive_mirror_name(backup->home));
}

static err *open_with_frames(opened_source *out, const backup_info *copy)
{
    chain_free(&out->members);
    TRY(reading_blame(&out->backups, copy, chain_open(&out->backups, copy, &out->members)));
    VEC_EACH (member, &out->members)
        if (!chain_member_has_frames(member))
            return err_new(ERR_INVALID, "backup %s in %s cannot be entered at a page", member->backup->name,
                           archive_location(copy->home));
    return NULL;
}

/* It takes the first copy that opens: of those not known to be damaged, then of those untried, then of all.
 */
static err *open_best_copy(const fill_source *source, archive *main, opened_source *out)
{
    const catalog *backups = &out->backups;
    err *e = NULL;
    *out = (opened_source){source->home ? archive_open_branch(main, source->home) : NULL};
    TRY(catalog_load(out->branch ? out->branch : main, &out->backups));
    AUTO_FREE char *silent = archive_left_out(main);
    out->is_partial = silent != NULL;
    for (int doubts = 0; doubts < 3; doubts++)
        for (size_t i = backups->count; i-- > 0;) {
            const backup_info *copy = &backups->items[i];
            int own = !is_untried(source, copy) ? 2 : catalog_damaged_member(backups, copy) != NULL;
            if (own != doubts || !is_copy_of(source, backups, copy))
                continue;
            err_free(e);
            if (!(e = open_with_frames(out, copy)))
                return NULL;
        }
    /* A backup that only a silent archive has is not lost. */
    if (silent)
        return err_first(err_new(ERR_TRANSIENT, "only the archive %s may have backup %s, and does not answer",
                                 silent, source->members.items[0]),
                         e);
    return e ? e : err_new(ERR_NOT_FOUND, "no archive has backup %s", source->members.items[0]);
}

bool fill_source_moves_on(const char *data_directory, archive *main, const opened_source *opened,
                          const err *e)
{
    AUTO_FILL_SOURCE fill_source source = {0};
    const backup_info *newest = opened->members.items[0].backup;
    const backup_info *failed =
        archive_has_copies(main) ? copies_failed_member(&opened->backups, newest, e) : NULL;
    if (!failed || !err_succeeded(fill_source_load(data_directory, &source)))
        return false;
    bool has_other = false;
    VEC_EACH (copy, &opened->backups)
        has_other |=
            copy != newest && is_copy_of(&source, &opened->backups, copy) && is_untried(&source, copy);
    /* An archive that was silent when the catalog was loaded may have one. */
    has_other |= opened->is_partial;
    if (!err_is(e, ERR_CORRUPT) && !err_is(e, ERR_NOT_FOUND) && !err_is(e, ERR_KEY))
        return has_other && archive_note_failure(main, failed->home, e);
    if (!has_other || !is_untried(&source, newest))
        return false;
    strings_add(&source.damaged_in, str_copy(archive_mirror_name(newest->home)));
    return err_succeeded(fill_source_save(&source, data_directory));
}

err *fill_source_open(const fill_source *source, archive *main, opened_source *out)
{
    if (archive_has_copies(main))
        return open_best_copy(source, main, out);
    size_t count = source->members.count;
    *out = (opened_source){source->home ? archive_open_branch(main, source->home) : NULL,
                           {mem_zeroed(count, sizeof(backup_info)), count, count}};
    member_loading loading = {source, out->branch ? out->branch : main};
    TRY(run_for_each(archive_engine(main)->size.download_connections, out->backups.items, count, load_member,
                     &loading));
    catalog_sort(&out->backups);
    const backup_info *newest = catalog_find(&out->backups, source->members.items[0]);
    if (!newest || (newest->index.hash != source->index_hash && moment_of(newest) != source->moment))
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
