#include "recovery/branch/delete.h"

#include "archive/fill_hold.h"
#include "backup/catalog/permanence.h"
#include "base/log.h"
#include "base/text.h"
#include "recovery/branch/recipe.h"
#include "recovery/branch/writer.h"

/* Sentinels go first, so that no backup stays listed without its data. */
static err *clear_all_but(archive *branch, const char *const *spared)
{
    AUTO_LISTING store_listing objects = {0};
    AUTO_STRINGS strings sentinels = {0}, keys = {0};
    TRY(store_list(archive_store(branch), &(store_query){.prefix = ""}, &objects));
    VEC_EACH (object, &objects)
        if (!text_among(object->key, spared))
            strings_add(text_ends_with(object->key, SENTINEL_SUFFIX) ? &sentinels : &keys,
                        str_copy(object->key));
    TRY(sentinels.count > 0 ? store_remove(archive_store(branch), &sentinels) : NULL);
    return store_remove(archive_store(branch), &keys);
}

err *branch_clear_objects(archive *branch)
{
    return clear_all_but(branch, (const char *const[]){CONFINED_RECORD_KEY, NULL});
}

err *branch_clear_history(archive *branch)
{
    log_and_free(LOG_WARNING, store_abort_uploads(archive_store(branch), ""));
    return clear_all_but(branch, (const char *const[]){CONFINED_RECORD_KEY, RECIPE_KEY, WRITER_KEY, NULL});
}

err *branch_refuse_holds(archive *branch, const branch_records *all, const server_place *excused)
{
    AUTO_FILL_HOLDS fill_holds holds = {0};
    TRY(fill_holds_list_among(branch, all, &holds));
    VEC_EACH (held, &holds) {
        if (excused && server_place_equal(&held->place, excused))
            continue;
        AUTO_FREE char *holder = fill_hold_describe(held);
        return fill_hold_advise(err_new(ERR_CONFLICT, "%s reads from it", holder), held);
    }
    return NULL;
}

err *branch_give_up_holds(archive *branch, const branch_records *all)
{
    AUTO_FILL_HOLDS fill_holds holds = {0};
    TRY(fill_holds_list_among(branch, all, &holds));
    VEC_EACH (held, &holds)
        log_and_free(LOG_WARNING, fill_hold_give_up(branch, held));
    return NULL;
}

err *branch_refuse_children(const branch_records *all, const char *name)
{
    AUTO_STRINGS strings children = {0};
    VEC_EACH (other, all)
        if (text_equal(other->parent, name))
            strings_add(&children, str_copy(other->name));
    if (children.count == 0)
        return NULL;
    AUTO_FREE char *list = strings_join(&children, ", ");
    return err_hint(err_new(ERR_CONFLICT, "other branches read from it: %s", list), "delete those first");
}

static err *release_member(const catalog *backups, const backup_info *member, const branch_records *all,
                           const branch_record *deleted)
{
    VEC_EACH (other, all)
        if (other != deleted && branch_marks(other, deleted->backup_home, member->name))
            return NULL;
    const backup_info *heir = NULL;
    TRY(backup_permanent_descendant(backups, member, &heir));
    err *e = heir ? NULL : backup_set_permanent(member->home, member->name, false);
    return err_wrap(err_ignore(ERR_CORRUPT, err_ignore(ERR_NOT_FOUND, e)),
                    "take the permanent mark off backup %s", member->name);
}

err *branch_release_marks(archive *main, const branch_records *all, const branch_record *deleted)
{
    if (deleted->marked.count == 0)
        return NULL;
    archive *home = deleted->backup_home ? archive_open_branch(main, deleted->backup_home) : main;
    AUTO_CATALOG catalog backups = {0};
    err *e = catalog_load(home, &backups);
    VEC_EACH (name, &deleted->marked)
        VEC_EACH (member, &backups)
            if (!e && text_equal(member->name, *name))
                e = release_member(&backups, member, all, deleted);
    if (home != main)
        archive_close(home);
    return e;
}

/*
 * In a full store, taking the marks off needs room, so the branch goes first. A mark that stays only keeps a
 * backup too long. Frees the error `full`.
 */
static err *make_room_and_release(archive *branch, const branch_records *all, const branch_record *record,
                                  err *full)
{
    err_free(full);
    TRY(branch_record_remove(archive_store(archive_main(branch)), record));
    TRY(branch_clear_objects(branch));
    log_and_free(LOG_WARNING,
                 err_hint(branch_release_marks(archive_main(branch), all, record),
                          "once there is room, run `wal-c backup-mark --impermanent %s`", record->backup));
    return NULL;
}

static err *delete_from(archive *branch, const branch_records *all, const branch_deletion *request,
                        deletion_totals *out)
{
    const branch_record *record = NULL;
    AUTO_LISTING store_listing objects = {0};
    VEC_EACH (other, all)
        record = text_equal(other->name, request->name) ? other : record;
    TRY(store_list(archive_store(branch), &(store_query){.prefix = ""}, &objects));
    if (!record && objects.count == 0)
        return err_hint(err_new(ERR_INVALID, "there is no such branch"),
                        "`wal-c branch list` shows the branches");
    if (record && request->created && request->created != record->created)
        return err_new(ERR_CONFLICT, "it has been made anew meanwhile");
    out->objects = objects.count;
    VEC_EACH (object, &objects)
        out->bytes += object->size;
    TRY(branch_refuse_children(all, request->name));
    if (record && !request->force) {
        TRY(branch_refuse_if_written(branch, &objects));
        TRY(branch_refuse_holds(branch, all, NULL));
    }
    if (!request->confirm)
        return NULL;
    if (record) {
        TRY(branch_give_up_holds(branch, all));
        /* Only the record knows of the mark, so a rerun could not take it off later. */
        err *e = branch_release_marks(archive_main(branch), all, record);
        if (err_is_full(e))
            e = make_room_and_release(branch, all, record, e);
        TRY(e);
        TRY(branch_record_remove(archive_store(archive_main(branch)), record));
    }
    log_and_free(LOG_WARNING, store_abort_uploads(archive_store(branch), ""));
    return branch_clear_objects(branch);
}

err *branch_delete(archive *main, const branch_deletion *request, deletion_totals *out)
{
    *out = (deletion_totals){0};
    TRY(branch_check_name(request->name));
    AUTO_BRANCH_RECORDS branch_records all = {0};
    archive *branch = archive_open_branch(main, request->name);
    err *e = branch_records_list(archive_store(main), &all);
    if (!e)
        e = delete_from(branch, &all, request, out);
    archive_close(branch);
    return err_wrap(e, "delete branch %s", request->name);
}
