/*
 * A versioned bucket as it was at one time. It takes no writes.
 *
 * Each key shows its newest version from at or before that time, unless that is a deletion. The past does not
 * change, so what a key resolved to is remembered.
 *
 * A lifecycle rule removes a key's versions before the marker of its deletion. Such a key may have had an
 * object at that time, so it shows as deleted, and a recovery does not take it for the end of the WAL.
 */
#include <pthread.h>
#include <string.h>

#include "base/json.h"
#include "base/text.h"
#include "storage/store_impl.h"

#define MOST_REMEMBERED 10000

typedef struct {
    store base;
    store *inner;
    instant when;
    pthread_mutex_t lock;
    json_t *ids; /* by key, each version's ID and size; under `lock` */
    atomic_bool has_met_deleted;
} past;

/* Drops what came later, and marks what was current then. */
static err *list_then(store *s, const store_query *query, store_versions *out)
{
    past *p = (past *)s;
    AUTO_VERSIONS store_versions all = {0};
    TRY(store_collect_versions(p->inner, &(store_query){query->prefix, query->start_after}, &all));
    VEC_EACH (version, &all) {
        bool is_oldest = version == VEC_LAST(&all) || !text_equal(version[1].key, version->key);
        if (!store_version_is_by(version, p->when) && !(is_oldest && version->is_deletion))
            continue;
        version->is_current = out->count == 0 || !text_equal(VEC_LAST(out)->key, version->key);
        VEC_PUSH(out, *version);
        *version = (store_version){0};
    }
    return NULL;
}

/* `*id` is the caller's, and stays NULL if the key had no object. */
static err *resolve(past *p, const char *key, char **id, uint64_t *size)
{
    pthread_mutex_lock(&p->lock);
    const json_t *known = json_object_get(p->ids, key);
    *id = str_copy(json_string_value(json_array_get(known, 0)));
    *size = (uint64_t)json_integer_value(json_array_get(known, 1));
    pthread_mutex_unlock(&p->lock);
    if (*id)
        return NULL;
    AUTO_VERSIONS store_versions versions = {0};
    TRY(list_then(&p->base, &(store_query){.prefix = key}, &versions));
    if (versions.count == 0 || !text_equal(versions.items->key, key))
        return NULL;
    if (versions.items->is_deletion) {
        p->has_met_deleted = true;
        return NULL;
    }
    *id = str_copy(versions.items->id);
    *size = versions.items->size;
    pthread_mutex_lock(&p->lock);
    if (json_object_size(p->ids) == MOST_REMEMBERED)
        json_object_clear(p->ids);
    json_object_set_new_nocheck(p->ids, key, json_pack("[oI]", json_string_nocheck(*id), (json_int_t)*size));
    pthread_mutex_unlock(&p->lock);
    return NULL;
}

static err *read_version(store *s, const char *key, const char *id, uint64_t offset, uint64_t length,
                         sink out, uint64_t *object_size)
{
    store *inner = ((past *)s)->inner;
    err *e = inner->ops->versions->read(inner, key, id, offset, length, out, object_size);
    /* It was there at that time, so it must not pass for absent. */
    if (err_is(e, ERR_NOT_FOUND))
        return err_as(ERR_SYSTEM, err_wrap(e, "its old version has just been removed"));
    return err_is(e, ERR_DENIED) ? err_hint(e, "reading old versions takes a permission of its own, such as "
                                               "s3:GetObjectVersion")
                                 : e;
}

static err *past_read(store *s, const char *key, uint64_t offset, uint64_t length, sink out,
                      uint64_t *object_size)
{
    AUTO_FREE char *id = NULL;
    TRY(resolve((past *)s, key, &id, object_size));
    if (!id)
        return err_new(ERR_NOT_FOUND, "no such object at %s", format_instant(((past *)s)->when).text);
    /* As in `store_read_version`, no range beyond the end is asked for. */
    return offset >= *object_size ? NULL : read_version(s, key, id, offset, length, out, object_size);
}

static err *past_exists(store *s, const char *key, bool *exists)
{
    AUTO_FREE char *id = NULL;
    TRY(resolve((past *)s, key, &id, &(uint64_t){0}));
    *exists = id != NULL;
    return NULL;
}

static err *past_list(store *s, const store_query *query, store_listing *out)
{
    AUTO_VERSIONS store_versions versions = {0};
    TRY(list_then(s, query, &versions));
    VEC_EACH (version, &versions) {
        if (!version->is_current || version->is_deletion)
            continue;
        const char *slash = query->shallow ? strchr(version->key + strlen(query->prefix), '/') : NULL;
        if (!slash) {
            VEC_PUSH(out, (store_object){str_copy(version->key), version->size, version->modified});
            continue;
        }
        AUTO_FREE char *folder = str_copy_n(version->key, (size_t)(slash + 1 - version->key));
        if (out->count == 0 || !text_equal(VEC_LAST(out)->key, folder))
            VEC_PUSH(out, (store_object){str_copy(folder)});
    }
    return NULL;
}

static err *refuse(const store *s)
{
    return err_new(ERR_DENIED, "it is being read as of %s, and the past cannot be changed",
                   format_instant(((const past *)s)->when).text);
}

static err *refuse_write(store *s, const char *key, const struct iovec *buffers, size_t count, bool overwrite)
{
    (void)key, (void)buffers, (void)count, (void)overwrite;
    return refuse(s);
}

static err *refuse_copy(store *s, const char *from, const char *to)
{
    (void)from, (void)to;
    return refuse(s);
}

static err *refuse_upload(store *s, const char *key, size_t piece_size, multipart **out)
{
    (void)key, (void)piece_size, (void)out;
    return refuse(s);
}

static err *refuse_abort(store *s, const char *prefix)
{
    (void)prefix;
    return refuse(s);
}

static err *refuse_removal(store *s, const strings *keys)
{
    (void)keys;
    return refuse(s);
}

static err *refuse_version(store *s, const store_version *version)
{
    (void)version;
    return refuse(s);
}

static err *past_read_protection(store *s, store_protection *out)
{
    return store_read_protection(((past *)s)->inner, out);
}

static bool past_has_met_deleted(const store *s)
{
    return ((const past *)s)->has_met_deleted;
}

static store_clock past_read_clock(store *s)
{
    return store_read_clock(((past *)s)->inner);
}

static void past_close(store *s)
{
    json_decref(((past *)s)->ids);
    store_close(((past *)s)->inner);
    free(s);
}

static const version_ops version_operations = {
    .list = list_then,
    .read = read_version,
    .revive = refuse_version,
    .remove = refuse_version,
    .read_protection = past_read_protection,
    .has_met_deleted = past_has_met_deleted,
};

static const store_ops operations = {
    .read = past_read,
    .exists = past_exists,
    .write = refuse_write,
    .copy = refuse_copy,
    .multipart_begin = refuse_upload,
    .abort_uploads = refuse_abort,
    .list = past_list,
    .versions = &version_operations,
    .remove = refuse_removal,
    .read_clock = past_read_clock,
    .close = past_close,
};

err *store_turn_back(store **s, instant when)
{
    store *inner = *s;
    if (!store_may_keep_versions(inner)) {
        err *e = err_new(ERR_INVALID, "%s keeps no old versions, so it cannot be read as of a time",
                         inner->location);
        store_close(inner);
        *s = NULL;
        return err_hint(e, "--as-of is for versioned buckets; to recover to a time, use --to-time");
    }
    past *p = NEW(past);
    *p = (past){.inner = inner, .when = when, .lock = PTHREAD_MUTEX_INITIALIZER, .ids = json_object()};
    p->base.ops = &operations;
    p->base.rate = inner->rate;
    p->base.abilities = inner->abilities;
    p->base.abilities.has_locks = false;
    p->base.identity = str_format("%s as of %s", inner->identity, format_instant(when).text);
    p->base.location = str_copy(inner->location);
    p->base.conditional_writes_trusted = true;
    *s = &p->base;
    return NULL;
}
