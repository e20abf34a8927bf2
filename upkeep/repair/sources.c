#include "upkeep/repair/sources.h"

#include "archive/beside.h"
#include "archive/united.h"
#include "base/log.h"
#include "base/text.h"
#include "storage/pinned.h"
#include "storage/upload.h"

/* Whoever can overwrite an object can pile up versions of it. */
#define MOST_VERSIONS_TRIED 100

bool repair_is_about_content(const err *e)
{
    return err_is(e, ERR_NOT_FOUND) || err_is(e, ERR_CORRUPT) || err_is(e, ERR_KEY);
}

/* No reader of a source fails with ERR_CONFLICT. */
err *repair_own_failure(err *e)
{
    if (err_is(e, ERR_DENIED))
        e = err_hint(e, "a repair needs credentials that may overwrite the archive's objects");
    return err_is(e, ERR_CANCELLED) ? e : err_as(ERR_CONFLICT, e);
}

static bool ends_repair(const err *e)
{
    return err_is(e, ERR_CONFLICT) || err_is(e, ERR_CANCELLED);
}

err *repair_pass_over(archive **other, err *e)
{
    if (!e || ends_repair(e))
        return e;
    bool is_outage = !repair_is_about_content(e);
    log_and_free(err_is(e, ERR_NOT_FOUND) ? LOG_DEBUG : LOG_WARNING,
                 err_wrap(e, "not using the archive %s", archive_mirror_name(*other)));
    if (is_outage)
        *other = NULL;
    return NULL;
}

static err *add_other(repair *r, archive *other)
{
    cluster_identity owner;
    if (other == r->archive)
        return NULL;
    err *e = archive_owner(other, &owner);
    if (!e && owner.system_id != r->owner.system_id)
        e = err_new(ERR_INVALID, "it belongs to another cluster");
    if (!e && archive_branch(other)->created != archive_branch(r->archive)->created)
        e = err_new(ERR_INVALID, "it has another branch of this name");
    if (!e)
        VEC_PUSH(&r->others, other);
    return repair_pass_over(&other, e);
}

err *repair_open(repair *r)
{
    mirror_set set = {0};
    archive *first = archive_first(archive_plain(r->archive));
    TRY(archive_owner(r->archive, &r->owner));
    TRY(add_other(r, first));
    TRY(archive_mirrors(first, &set));
    for (size_t i = 0; i < set.count; i++) {
        archive *other = NULL;
        err *e = mirror_open(set.items[i], &other);
        TRY(e ? NULL : add_other(r, other));
        log_and_free(LOG_WARNING, e);
    }
    return NULL;
}

static err *try_version(repair *r, const store_version *version, mend_attempt attempt, void *argument)
{
    archive *own = archive_plain(r->archive);
    repair_source from = {archive_open_beside(own, store_open_pinned(archive_store(own), version)),
                          version->key,
                          label_of("the version of %s", format_instant(version->modified).text)};
    err *e = attempt(r, &from, argument);
    archive_close(from.archive);
    return e;
}

static err *try_versions(repair *r, const char *prefix, mend_attempt attempt, void *argument, bool *is_mended)
{
    AUTO_VERSIONS store_versions versions = {0};
    size_t tried = 0;
    err *e = store_list_versions(archive_store(archive_plain(r->archive)), &(store_query){.prefix = prefix},
                                 &versions);
    if (err_is(e, ERR_DENIED)) {
        log_and_free(LOG_WARNING, err_wrap(e, "not looking for older versions"));
        return NULL;
    }
    TRY(e);
    VEC_EACH (version, &versions) {
        if (version->is_deletion || version->is_current || tried++ >= MOST_VERSIONS_TRIED)
            continue;
        e = try_version(r, version, attempt, argument);
        *is_mended = !e;
        if (!repair_is_about_content(e))
            return e;
        log_and_free(LOG_DEBUG, e);
    }
    return NULL;
}

err *repair_try_sources(repair *r, const char *prefix, mend_attempt attempt, void *argument, bool *is_mended)
{
    *is_mended = false;
    VEC_EACH (other, &r->others) {
        if (!*other)
            continue;
        err *e =
            attempt(r, &(repair_source){*other, NULL, label_of("%s", archive_mirror_name(*other))}, argument);
        *is_mended = !e;
        if (*is_mended)
            return NULL;
        TRY(repair_pass_over(other, e));
    }
    return try_versions(r, prefix, attempt, argument, is_mended);
}

static void note_mended(repair *r, const repair_source *from, const char *key)
{
    VEC_PUSH(r->mended, (mended_object){str_copy(key), str_copy(from->name.text)});
    log_info("mended %s/%s from %s", archive_location(r->archive), key, from->name.text);
}

err *repair_store(repair *r, const repair_source *from, const char *key, const buf *stored)
{
    TRY(repair_own_failure(store_replace(archive_store(r->archive), key, buf_text(stored), stored->length)));
    note_mended(r, from, key);
    return NULL;
}

/* It reads on one connection and without the engine's memory, all of which the upload may need. */
static err *read_stored(archive *from, const char *key, archive *reencrypted_for, sink out)
{
    if (!reencrypted_for)
        return store_read(archive_store(from), key, 0, STORE_TO_END, out, NULL);
    wrapper *sealed = wrapper_new(archive_form_in(reencrypted_for, CODEC_NONE), ANY_LENGTH, out);
    unwrapper *opened = unwrapper_new(archive_form_in(from, CODEC_NONE), wrapper_sink(sealed));
    err *e = store_read(archive_store(from), key, 0, STORE_TO_END, unwrapper_sink(opened), NULL);
    if (!e)
        e = unwrapper_finish(opened);
    if (!e)
        e = wrapper_finish(sealed, NULL);
    unwrapper_free(opened);
    wrapper_free(sealed);
    return e;
}

err *repair_copy(repair *r, const repair_source *from, const char *key, bool reencrypts)
{
    uint64_t size = 0;
    TRY(store_read(archive_store(from->archive), key, 0, 1, trimmer_sink(&(trimmer){.kept = 0}), &size));
    task_group group;
    group_begin(&group);
    upload *u = upload_new(archive_engine(r->archive), archive_store(r->archive), &group, key, size);
    upload_allow_replacing(u);
    err *e = read_stored(from->archive, key, reencrypts ? r->archive : NULL, upload_sink(u));
    TRY(repair_own_failure(group_end(&group, upload_end(u, e))));
    note_mended(r, from, key);
    return NULL;
}

void mended_objects_free(mended_objects *mended)
{
    VEC_EACH (object, mended) {
        free(object->object);
        free(object->source);
    }
    VEC_FREE(mended);
}
