#include "upkeep/copy/folder.h"

#include <string.h>

#include "backup/catalog/readings.h"
#include "backup/format/layout.h"
#include "base/log.h"
#include "upkeep/verify/backup_content.h"

typedef struct {
    const folder_job *job;
    const copy_pair *pair;
    const char *name;
    char *prefix;
    store_listing original, copy;
    chain_member member;
    content_rules rules;
    bool is_refused, all_checked;
} folder;

static err *folder_open(const folder_job *job, folder *f)
{
    *f = (folder){job,
                  job->pair,
                  job->original->name,
                  backup_key(job->original->name, ""),
                  .member = {job->original},
                  .all_checked = true};
    f->rules.member = &f->member;
    TRY(store_list(archive_store(f->pair->from), &(store_query){.prefix = f->prefix}, &f->original));
    return store_list(archive_store(f->pair->to), &(store_query){.prefix = f->prefix}, &f->copy);
}

static void folder_close(folder *f)
{
    free(f->prefix);
    store_listing_free(&f->original);
    store_listing_free(&f->copy);
    backup_index_free(&f->member.index);
}
#define AUTO_FOLDER __attribute__((cleanup(folder_close)))

/*
 * True for the parts and the index. The metadata files beside them do not count, since marking rewrites one.
 */
static bool holds_content(const folder *f, const store_object *object)
{
    return strchr(object->key + strlen(f->prefix), '/') != NULL;
}

static instant last_content_write(const folder *f, const store_listing *objects)
{
    instant last = 0;
    VEC_EACH (object, objects)
        last = holds_content(f, object) ? MAX(last, object->modified) : last;
    return last;
}

static void refuse(folder *f, const char *problem)
{
    if (f->is_refused)
        return;
    f->is_refused = true;
    if (reading_found_damage(f->job->original, problem))
        copy_note_problem(f->pair, str_format("backup %s is damaged in the source: %s", f->name, problem));
    else
        log_warning("backup %s was deleted while it was being copied", f->name);
}

/*
 * Without the key the index cannot be read, so only the number of objects and their total size can be
 * checked.
 */
static void check_sizes(folder *f)
{
    const backup_info *backup = f->job->original;
    uint64_t size = 0;
    size_t parts = 0, indexes = 0;
    VEC_EACH (object, &f->original) {
        const char *file = object->key + strlen(f->prefix);
        size += text_starts_with(file, PARTS_FOLDER) ? object->size : 0;
        parts += text_starts_with(file, PARTS_FOLDER);
        indexes += text_starts_with(file, INDEX_FOLDER) && !key_is_accessory(object->key);
    }
    if (parts == 0 || (backup->has_index && size < backup->stored_size) ||
        (!backup->is_foreign && indexes <= parts)) {
        AUTO_FREE char *problem = str_format("an object in %s/%s is missing or cut short",
                                             archive_location(f->pair->from), f->prefix);
        refuse(f, problem);
    }
}

static err *read_back(const catalog *backups, const backup_info *backup, bool quick, backup_findings *out)
{
    return verify_backups(backups, &(backup_chain){&backup, 1}, quick, out);
}

static err *load_root(folder *f)
{
    const backup_info *backup = f->job->original;
    return backup->is_foreign
               ? NULL
               : backup_index_load(backup->home, backup->name, backup->index, &f->member.index);
}

/* Parts with frames are checked as they move. Others must be read as a restore would, and so beforehand. */
static err *examine_source(folder *f)
{
    const backup_info *backup = f->job->original;
    AUTO_BACKUP_FINDINGS backup_findings found = {0};
    err_free(load_root(f));
    bool quick =
        chain_member_has_frames(&f->member) || backup->read_back >= last_content_write(f, &f->original);
    TRY(read_back(f->job->originals, backup, quick, &found));
    f->rules.lacks_key = found.needs_key.count > 0;
    if (found.damage.count > 0)
        refuse(f, found.damage.items[0].problem);
    else if (f->rules.lacks_key)
        check_sizes(f);
    else if (!backup->is_foreign && f->member.index.parts.count == 0) {
        backup_index_free(&f->member.index);
        return reading_blame(f->job->originals, backup, load_root(f));
    }
    return NULL;
}

static err *move(folder *f, copy_items *items)
{
    AUTO_FREE char *activity = str_format("copying %s", f->name);
    if (f->is_refused)
        return NULL;
    TRY(copy_objects(f->pair, &f->rules, items, archive_engine(f->pair->to)->size.upload_connections,
                     activity));
    VEC_EACH (item, items) {
        AUTO_FREE char *gone = item->vanished ? str_format("%s/%s is missing",
                                                           archive_location(f->pair->from), item->object->key)
                                              : NULL;
        if (gone || content_is_bad(&item->verdict))
            refuse(f, gone ? gone : item->verdict.problem);
        f->all_checked &= item->verdict.state != CONTENT_NEEDS_KEY;
    }
    return NULL;
}

/*
 * Removes what an unfinished backup of the same name has left, since WAL-G would unpack any part that it
 * finds. If the source is recorded as damaged, nothing is kept, so that a whole clean reading can clear the
 * finding.
 */
static err *clear_leftovers(folder *f)
{
    AUTO_STRINGS strings keys = {0};
    size_t kept = 0;
    VEC_EACH (object, &f->copy) {
        const store_object *original = store_listing_find(&f->original, object->key);
        if (original && original->size == object->size && !f->job->original->damage)
            f->copy.items[kept++] = *object;
        else
            strings_add(&keys, object->key);
    }
    f->copy.count = kept;
    return store_remove(archive_store(f->pair->to), &keys);
}

/*
 * An interrupted backup-push's objects can have the source's names and sizes with other bytes, so all are
 * removed. Its mark goes last.
 */
static err *clear_interrupted_push(folder *f)
{
    AUTO_FREE char *mark = backup_key(f->name, RESUME_OBJECT);
    AUTO_STRINGS strings keys = {0};
    if (!store_listing_find(&f->copy, mark))
        return NULL;
    VEC_EACH (object, &f->copy)
        if (!text_equal(object->key, mark))
            strings_add(&keys, str_copy(object->key));
    store_listing_free(&f->copy);
    TRY(store_remove(archive_store(f->pair->to), &keys));
    return store_remove_one(archive_store(f->pair->to), mark);
}

static void want_missing(const folder *f, copy_items *items)
{
    VEC_EACH (object, &f->original)
        if (!store_listing_find(&f->copy, object->key))
            VEC_PUSH(items, (copy_item){object});
}

static instant state_of(const folder *f)
{
    return last_content_write(f, &f->original) + (instant)f->original.count;
}

err *folder_copy(const folder_job *job, folder_outcome *out)
{
    AUTO_FOLDER folder f = {0};
    AUTO_COPY_ITEMS copy_items items = {0};
    *out = FOLDER_REFUSED;
    TRY(folder_open(job, &f));
    if (copy_is_settled(f.pair, f.prefix, state_of(&f)))
        return NULL;
    TRY(examine_source(&f));
    TRY(clear_interrupted_push(&f));
    TRY(f.is_refused ? NULL : clear_leftovers(&f));
    want_missing(&f, &items);
    TRY(move(&f, &items));
    if (f.is_refused) {
        copy_settle(f.pair, f.prefix, state_of(&f));
        return NULL;
    }
    *out = f.all_checked && f.copy.count == 0 ? FOLDER_CHECKED : FOLDER_UNCHECKED;
    if (*out == FOLDER_CHECKED && !job->original->read_back)
        reading_found_sound(job->original);
    return NULL;
}

static bool is_rewritten_by_marks(const store_object *object)
{
    return text_ends_with(object->key, "/" METADATA_OBJECT);
}

/*
 * Adds the objects to replace: with `any`, all whose bytes differ, and otherwise only those that are cut
 * short, which can be seen without the key.
 */
static err *want_different(const folder *f, bool any, copy_items *items, const char **other_size)
{
    VEC_EACH (object, &f->original) {
        const store_object *there = store_listing_find(&f->copy, object->key);
        stored_relation relation = STORED_EQUAL;
        if (there && !is_rewritten_by_marks(object) && (any || there->size != object->size))
            TRY(copy_compare(f->pair, object->key, &relation));
        if (relation == STORED_CUT_SHORT || (any && relation == STORED_DIFFERENT))
            VEC_PUSH(items, (copy_item){object, .replaces = true});
        else if (relation == STORED_DIFFERENT)
            *other_size = object->key;
    }
    return NULL;
}

/* Sets `*problem` if it is damaged, and `*needs_key` if that cannot be told. */
static err *read_copy_back(const folder *f, const backup_info *copy, char **problem, bool *needs_key)
{
    AUTO_BACKUP_FINDINGS backup_findings found = {0};
    TRY(read_back(f->job->copies, copy, false, &found));
    str_replace(problem, found.damage.count > 0 ? str_copy(found.damage.items[0].problem) : NULL);
    *needs_key = found.needs_key.count > 0;
    return NULL;
}

static err *replace_damaged(folder *f, backup_info *copy, char **problem, bool source_is_examined)
{
    AUTO_COPY_ITEMS copy_items items = {0};
    const char *unused = NULL;
    bool needs_key = false;
    str_replace(&copy->damage, str_copy(*problem));
    TRY(source_is_examined ? NULL : examine_source(f));
    TRY(f->is_refused ? NULL : want_different(f, true, &items, &unused));
    TRY(move(f, &items));
    return f->is_refused || items.count == 0 ? NULL : read_copy_back(f, copy, problem, &needs_key);
}

err *folder_mend(const folder_job *job)
{
    AUTO_FOLDER folder f = {0};
    backup_info *copy = &job->copies->items[job->original - job->originals->items];
    AUTO_COPY_ITEMS copy_items items = {0};
    AUTO_FREE char *problem = NULL;
    const char *other_size = NULL;
    bool needs_key = false;
    TRY(folder_open(job, &f));
    instant state =
        state_of(&f) + last_content_write(&f, &f.copy) + (instant)f.copy.count + (copy->damage != NULL);
    if (copy_is_settled(f.pair, f.prefix, state))
        return NULL;
    want_missing(&f, &items);
    TRY(want_different(&f, false, &items, &other_size));
    if (items.count == 0 && !other_size && copy->read_back >= last_content_write(&f, &f.copy) &&
        copy->read_back)
        return NULL;
    TRY(items.count > 0 ? examine_source(&f) : NULL);
    TRY(move(&f, &items));
    TRY(read_copy_back(&f, copy, &problem, &needs_key));
    if (problem)
        TRY(replace_damaged(&f, copy, &problem, items.count > 0));
    const char *location = archive_location(f.pair->to);
    if (problem)
        copy_note_problem(f.pair, str_format("backup %s is damaged in the copy: %s", f.name, problem));
    else if (needs_key && (other_size || (copy->damage && items.count == 0)))
        copy_note_problem(f.pair,
                          str_format("backup %s in %s %s, and cannot be mended without the key", f.name,
                                     location, other_size ? "differs from the source's" : "is damaged"));
    else if (other_size)
        log_warning("%s/%s differs from the source's, but the backup reads back sound there", location,
                    other_size);
    copy_settle(f.pair, f.prefix, state);
    return NULL;
}
