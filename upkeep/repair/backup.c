/*
 * A backup proves its own objects: the sentinel has the hash of the root, the root has those of the indexes,
 * and they have those of the pages. So the objects are mended in that order, each from whichever source
 * passes the check, and two archives that are damaged in different places can mend each other. A sentinel
 * that was missing is stored last, since the backup exists from then on.
 *
 * A backup of WAL-G's has no such hashes. Its tar is taken only if it decodes to its end, and comes from a
 * source whose sentinel is the same.
 */
#include "upkeep/repair/backup.h"

#include "archive/fan_out.h"
#include "archive/hold.h"
#include "archive/united.h"
#include "backup/format/layout.h"
#include "backup/format/sealed.h"
#include "base/log.h"
#include "storage/versions.h"
#include "upkeep/copy/check.h"

#define OUTLINE_OBJECT_LIMIT GIB

typedef struct {
    repair *repair;
    const char *name;
    buf sentinel;
    backup_info backup;
    chain_member member;
    bool has_root; /* that fits the sentinel */
    bool is_whole; /* no object that a restore needs is beyond mending */
} mending;

typedef struct wanted_object {
    mending *mending;
    const char *key;
    err *(*prove)(const struct wanted_object *object, archive *holder);
    const index_part *part;
    index_seal seal;
} wanted_object;

static err *prove_sealed(const wanted_object *object, archive *holder)
{
    AUTO_BUF buf bytes = {0};
    return index_object_get(holder, object->key, object->seal, OUTLINE_OBJECT_LIMIT, &bytes);
}

static err *prove_content(const wanted_object *object, archive *holder)
{
    content_verdict verdict = {0};
    uint64_t size = 0;
    sink nowhere = trimmer_sink(&(trimmer){.kept = 0});
    TRY(store_read(archive_store(holder), object->key, 0, 1, nowhere, &size));
    if (object->part && size != object->part->stored_size)
        return err_new(ERR_CORRUPT, "%s has another size than its index says", object->key);
    err *e = content_read(holder, object->key, &(content_rules){.member = &object->mending->member}, nowhere,
                          &verdict);
    if (!e && verdict.state != CONTENT_SOUND)
        e = err_new(content_is_bad(&verdict) ? ERR_CORRUPT : ERR_KEY, "%s",
                    verdict.problem ? verdict.problem : "its content cannot be checked without its key");
    free(verdict.problem);
    return e;
}

/* WAL-G's lists of files are too large to be parsed whole. */
static err *prove_json(const wanted_object *object, archive *holder)
{
    AUTO_BUF buf text = {0};
    AUTO_JSON json_t *parsed = NULL;
    TRY(store_get(archive_store(holder), object->key, SENTINEL_LIMIT, &text));
    return json_parse_without(&text, (const char *const[]){"Files", "TarFileSets", "DatabasesByNames", NULL},
                              &parsed);
}

static err *require_same_sentinel(const mending *m, archive *other)
{
    AUTO_FREE char *key = sentinel_key(m->name);
    AUTO_BUF buf text = {0};
    TRY(store_get(archive_store(other), key, SENTINEL_LIMIT, &text));
    if (text_equal(buf_text(&text), buf_text(&m->sentinel)))
        return NULL;
    return err_new(ERR_NOT_FOUND, "its backup %s is stored in another form", m->name);
}

static err *mend_from(repair *r, const repair_source *from, void *argument)
{
    const wanted_object *object = argument;
    const mending *m = object->mending;
    bool has_hash = object->part || object->seal.size;
    if (from->key && !text_equal(from->key, object->key))
        return err_new(ERR_NOT_FOUND, "%s is another object", from->key);
    TRY(from->key || has_hash ? NULL : require_same_sentinel(m, from->archive));
    TRY(object->prove(object, from->archive));
    /* An index that is encrypted anew would no longer open with the local key. */
    bool is_same_form = from->key || (archives_share_key(r->archive, from->archive) &&
                                      err_succeeded(require_same_sentinel(m, from->archive)));
    /* Only a part with an index must keep its encrypted bytes, since the index says where its frames lie. */
    return repair_copy(r, from, object->key, !is_same_form && !object->part && object->prove != prove_json);
}

/* Sets `*is_sound` if it is, or has been mended. */
static err *mend(const wanted_object *object, bool *is_sound)
{
    repair *r = object->mending->repair;
    err *e = object->prove(object, r->archive);
    *is_sound = !e;
    if (!repair_is_about_content(e))
        return e;
    err_free(e);
    return repair_try_sources(r, object->key, mend_from, (void *)object, is_sound);
}

static err *mend_sealed(mending *m, const char *object, index_seal seal, bool *is_sound)
{
    AUTO_FREE char *key = index_key(m->name, object);
    return seal.size ? mend(&(wanted_object){m, key, prove_sealed, .seal = seal}, is_sound) : NULL;
}

static err *mend_indexed(mending *m)
{
    const backup_info *backup = &m->backup;
    bool is_sound = false;
    TRY(mend_sealed(m, NULL, backup->index, &m->has_root));
    m->is_whole = m->has_root;
    if (!m->has_root)
        return NULL;
    TRY(backup_index_load(m->repair->archive, m->name, backup->index, &m->member.index));
    VEC_EACH (part, &m->member.index.parts) {
        AUTO_FREE char *key = part_key(m->name, part->name, m->member.index.codec);
        TRY(mend_sealed(m, part->name, part->seal, &is_sound));
        if (is_sound && !backup->is_foreign)
            TRY(mend(&(wanted_object){m, key, prove_content, part}, &is_sound));
        m->is_whole &= is_sound;
    }
    TRY(mend_sealed(m, FILE_NAMES_OBJECT, backup->outline.list, &is_sound));
    TRY(mend_sealed(m, STARTUP_PACK_OBJECT, backup->outline.pack, &is_sound));
    return mend_sealed(m, HOT_LIST_OBJECT, backup->outline.hot, &is_sound);
}

static void add_once(strings *keys, const char *key)
{
    if (!strings_contain(keys, key))
        strings_add(keys, str_copy(key));
}

static err *add_listed(archive *a, const char *folder, strings *keys)
{
    AUTO_LISTING store_listing objects = {0};
    TRY(store_list(archive_store(a), &(store_query){.prefix = folder}, &objects));
    VEC_EACH (object, &objects)
        add_once(keys, object->key);
    return NULL;
}

/* What was deleted before the sentinel was written is left over from a failed attempt. */
static err *add_deleted(const mending *m, const char *folder, strings *keys)
{
    store *s = archive_store(archive_plain(m->repair->archive));
    AUTO_FREE char *sentinel = sentinel_key(m->name);
    AUTO_VERSIONS store_versions sentinels = {0};
    AUTO_LISTING store_listing deleted = {0};
    instant completed = 0;
    TRY(store_list_versions(s, &(store_query){.prefix = sentinel}, &sentinels));
    VEC_EACH (version, &sentinels)
        if (!completed && !version->is_deletion && version->size == m->sentinel.length)
            completed = version->modified;
    TRY(completed ? store_list_deleted(s, &(store_query){.prefix = folder}, &deleted) : NULL);
    VEC_EACH (object, &deleted)
        if (object->modified >= completed)
            add_once(keys, object->key);
    return NULL;
}

static err *find_objects(mending *m, strings *keys)
{
    AUTO_FREE char *folder = backup_key(m->name, "");
    TRY(add_listed(m->repair->archive, folder, keys));
    VEC_EACH (other, &m->repair->others) {
        err *e = *other ? require_same_sentinel(m, *other) : NULL;
        TRY(*other ? repair_pass_over(other, e ? e : add_listed(*other, folder, keys)) : NULL);
    }
    return err_ignore(ERR_DENIED, add_deleted(m, folder, keys));
}

static err *mend_unindexed(mending *m)
{
    AUTO_STRINGS strings keys = {0};
    AUTO_FREE char *tars = backup_key(m->name, PARTS_FOLDER);
    bool is_sound = false, has_tar = false;
    TRY(find_objects(m, &keys));
    VEC_EACH (key, &keys) {
        if (text_ends_with(*key, ".json"))
            TRY(mend(&(wanted_object){m, *key, prove_json}, &is_sound));
        if (!m->backup.is_foreign || !text_starts_with(*key, tars))
            continue;
        TRY(mend(&(wanted_object){m, *key, prove_content}, &is_sound));
        m->is_whole &= is_sound;
        has_tar = true;
    }
    m->is_whole &= has_tar || !m->backup.is_foreign;
    return NULL;
}

static err *mend_objects(mending *m)
{
    m->is_whole = true;
    m->has_root = false;
    backup_index_free(&m->member.index);
    m->member = (chain_member){&m->backup};
    TRY(m->backup.has_index ? mend_indexed(m) : NULL);
    return mend_unindexed(m);
}

static err *load_sentinel(mending *m, archive *from)
{
    AUTO_FREE char *key = sentinel_key(m->name);
    backup_info_free(&m->backup);
    buf_truncate(&m->sentinel, 0);
    err *e = catalog_get(from, m->name, &m->backup);
    m->backup.home = m->repair->archive;
    return e ? e : store_get(archive_store(from), key, SENTINEL_LIMIT, &m->sentinel);
}

/* The sentinel of another form of the backup would disown the objects that are here. */
static err *require_fitting_root(const mending *m)
{
    AUTO_FREE char *key = index_key(m->name, NULL);
    bool exists = false;
    TRY(repair_own_failure(store_exists(archive_store(m->repair->archive), key, &exists)));
    if (!exists || !m->backup.has_index)
        return NULL;
    err *e = prove_sealed(&(wanted_object){.key = key, .seal = m->backup.index}, m->repair->archive);
    return repair_is_about_content(e) ? e : repair_own_failure(e);
}

/* A child names its parent only by its name and start. The next verification checks the rest. */
static err *mend_sentinel_from(repair *r, const repair_source *from, void *argument)
{
    mending *m = argument;
    AUTO_FREE char *key = sentinel_key(m->name);
    TRY(load_sentinel(m, from->archive));
    if (r->owner.system_id && m->backup.system_id && m->backup.system_id != r->owner.system_id)
        return err_new(ERR_CORRUPT, "its backup %s is another cluster's", m->name);
    TRY(from->key ? NULL : require_fitting_root(m));
    bool is_listed = false;
    TRY(repair_own_failure(store_exists(archive_store(r->archive), key, &is_listed)));
    TRY(repair_own_failure(mend_objects(m)));
    return m->is_whole || (is_listed && m->has_root)
               ? repair_store(r, from, key, &m->sentinel)
               : err_new(ERR_CORRUPT, "not all objects of backup %s can be mended", m->name);
}

static err *mend_backup(mending *m)
{
    repair *r = m->repair;
    AUTO_FREE char *key = sentinel_key(m->name), *parent_key = NULL;
    bool is_there = true;
    err *e = load_sentinel(m, r->archive);
    if (repair_is_about_content(e)) {
        err_free(e);
        e = repair_try_sources(r, key, mend_sentinel_from, m, &is_there);
    } else if (!e) {
        e = mend_objects(m);
    }
    if (e || !is_there || !m->backup.parent)
        return e;
    parent_key = sentinel_key(m->backup.parent);
    TRY(store_exists(archive_store(r->archive), parent_key, &is_there));
    return is_there ? NULL : repair_backup(r, m->backup.parent);
}

err *repair_backup(repair *r, const char *name)
{
    mending m = {r, name};
    hold *kept = hold_begin(r->archive, r->archive, name, JOB_READS);
    err *e = mend_backup(&m);
    hold_end(kept);
    backup_index_free(&m.member.index);
    backup_info_free(&m.backup);
    buf_free(&m.sentinel);
    return err_wrap(e, "backup %s", name);
}
