/*
 * A folder of another store as a store of its own. WAL-G's `delete` removes any key in its archive that holds
 * an old segment's 24 hex digits, so here such a run is stored with an underscore after its eighth digit.
 */
#include <string.h>

#include "base/text.h"
#include "storage/store_impl.h"

#define UPPER_HEX "0123456789ABCDEF"
#define SPLIT_AFTER 8

typedef struct {
    store base;
    store_ops operations;
    store *inner;
    char *folder;
} view;

typedef struct {
    multipart base;
    multipart *inner;
} view_upload;

/* The mapping keeps keys in order, even one with an incomplete run of digits, as in a listing's bounds. */
static char *inner_key(const store *s, const char *key)
{
    buf mapped = {0};
    buf_puts(&mapped, ((const view *)s)->folder);
    for (size_t length = 0; *key; key += length) {
        length = MAX(strspn(key, UPPER_HEX), 1);
        if (length > SPLIT_AFTER)
            buf_printf(&mapped, "%.*s_%.*s", SPLIT_AFTER, key, (int)length - SPLIT_AFTER, key + SPLIT_AFTER);
        else
            buf_append(&mapped, key, length);
    }
    return buf_take(&mapped);
}

static char *outer_key(const store *s, const char *key)
{
    buf mapped = {0};
    key += strlen(((const view *)s)->folder);
    for (size_t length = 0; *key; key += length) {
        length = MAX(strspn(key, UPPER_HEX), 1);
        buf_append(&mapped, key, length);
        length += length == SPLIT_AFTER && key[length] == '_' && strspn(key + length + 1, UPPER_HEX) > 0;
    }
    return buf_take(&mapped);
}

static store *inner_of(store *s)
{
    return ((view *)s)->inner;
}

static err *view_read(store *s, const char *key, uint64_t offset, uint64_t length, sink out,
                      uint64_t *object_size)
{
    AUTO_FREE char *mapped = inner_key(s, key);
    return inner_of(s)->ops->read(inner_of(s), mapped, offset, length, out, object_size);
}

static err *view_exists(store *s, const char *key, bool *exists)
{
    AUTO_FREE char *mapped = inner_key(s, key);
    return inner_of(s)->ops->exists(inner_of(s), mapped, exists);
}

/* The wrappers look before writing unless the view is trusted, so the inner store's trust is passed up. */
static err *view_write(store *s, const char *key, const struct iovec *buffers, size_t count, bool overwrite)
{
    AUTO_FREE char *mapped = inner_key(s, key);
    err *e = inner_of(s)->ops->write(inner_of(s), mapped, buffers, count, overwrite);
    s->conditional_writes_trusted = inner_of(s)->conditional_writes_trusted;
    return e;
}

static err *view_copy(store *s, const char *from, const char *to)
{
    AUTO_FREE char *source = inner_key(s, from), *target = inner_key(s, to);
    return inner_of(s)->ops->copy(inner_of(s), source, target);
}

static err *upload_begin(store *s, const char *key, size_t piece_size, multipart **out)
{
    AUTO_FREE char *mapped = inner_key(s, key);
    multipart *inner = NULL;
    TRY(inner_of(s)->ops->multipart_begin(inner_of(s), mapped, piece_size, &inner));
    inner->store = inner_of(s);
    inner->key = str_copy(mapped);
    view_upload *upload = NEW(view_upload);
    upload->inner = inner;
    *out = &upload->base;
    return NULL;
}

static err *upload_send(multipart *m, unsigned number, const struct iovec *buffers, size_t count)
{
    multipart *inner = ((view_upload *)m)->inner;
    return inner->store->ops->multipart_send(inner, number, buffers, count);
}

static err *upload_commit(multipart *m, unsigned piece_count)
{
    multipart *inner = ((view_upload *)m)->inner;
    inner->replaces = m->replaces;
    return inner->store->ops->multipart_commit(inner, piece_count);
}

static err *upload_abort(multipart *m)
{
    multipart *inner = ((view_upload *)m)->inner;
    return inner->store->ops->multipart_abort(inner);
}

static void upload_free(multipart *m)
{
    multipart *inner = ((view_upload *)m)->inner;
    free(inner->key);
    inner->store->ops->multipart_free(inner);
    free(m);
}

static err *view_abort_uploads(store *s, const char *prefix)
{
    AUTO_FREE char *mapped = inner_key(s, prefix);
    return inner_of(s)->ops->abort_uploads(inner_of(s), mapped);
}

static err *view_list(store *s, const store_query *query, store_listing *out)
{
    AUTO_FREE char *prefix = inner_key(s, query->prefix);
    AUTO_FREE char *after = query->start_after ? inner_key(s, query->start_after) : NULL;
    TRY(inner_of(s)->ops->list(inner_of(s), &(store_query){prefix, after, query->limit, query->shallow},
                               out));
    VEC_EACH (object, out)
        str_replace(&object->key, outer_key(s, object->key));
    return NULL;
}

static err *view_list_versions(store *s, const store_query *query, store_versions *out)
{
    AUTO_FREE char *prefix = inner_key(s, query->prefix);
    AUTO_FREE char *after = query->start_after ? inner_key(s, query->start_after) : NULL;
    TRY(inner_of(s)->ops->versions->list(inner_of(s), &(store_query){prefix, after}, out));
    VEC_EACH (version, out)
        str_replace(&version->key, outer_key(s, version->key));
    return NULL;
}

static err *view_read_version(store *s, const char *key, const char *id, uint64_t offset, uint64_t length,
                              sink out, uint64_t *object_size)
{
    AUTO_FREE char *mapped = inner_key(s, key);
    return inner_of(s)->ops->versions->read(inner_of(s), mapped, id, offset, length, out, object_size);
}

static err *on_inner_version(store *s, err *(*action)(store *, const store_version *), store_version version)
{
    AUTO_FREE char *mapped = inner_key(s, version.key);
    version.key = mapped;
    return action(inner_of(s), &version);
}

static err *view_revive(store *s, const store_version *version)
{
    return on_inner_version(s, store_revive_version, *version);
}

static err *view_remove_version(store *s, const store_version *version)
{
    return on_inner_version(s, inner_of(s)->ops->versions->remove, *version);
}

static err *view_read_protection(store *s, store_protection *out)
{
    return store_read_protection(inner_of(s), out);
}

static bool view_has_met_deleted(const store *s)
{
    return store_has_met_deleted(((const view *)s)->inner);
}

static err *view_remove(store *s, const strings *keys)
{
    AUTO_STRINGS strings mapped = {0};
    VEC_EACH (key, keys)
        strings_add(&mapped, inner_key(s, *key));
    return inner_of(s)->ops->remove(inner_of(s), &mapped);
}

static err *view_read_lock(store *s, const char *key, object_lock *out)
{
    AUTO_FREE char *mapped = inner_key(s, key);
    return inner_of(s)->ops->read_lock(inner_of(s), mapped, out);
}

static err *view_extend_lock(store *s, const char *key, object_lock wanted)
{
    AUTO_FREE char *mapped = inner_key(s, key);
    return inner_of(s)->ops->extend_lock(inner_of(s), mapped, wanted);
}

static store_clock view_read_clock(store *s)
{
    return store_read_clock(inner_of(s));
}

static void view_forget_cached(store *s, const char *key)
{
    AUTO_FREE char *mapped = inner_key(s, key);
    store_forget_cached(inner_of(s), mapped);
}

static void view_prune_folder(store *s, const char *folder)
{
    AUTO_FREE char *mapped = inner_key(s, folder);
    store_prune_folder(inner_of(s), mapped);
}

static void view_close(store *s)
{
    free(((view *)s)->folder);
    free(s);
}

static const version_ops version_operations = {
    .list = view_list_versions,
    .read = view_read_version,
    .revive = view_revive,
    .remove = view_remove_version,
    .read_protection = view_read_protection,
    .has_met_deleted = view_has_met_deleted,
};

static err *view_probe_pieces(store *s, const char *key, const struct iovec *content, bool *refused)
{
    AUTO_FREE char *mapped = inner_key(s, key);
    store *inner = inner_of(s);
    *refused = true;
    return inner->ops->probe_pieces ? inner->ops->probe_pieces(inner, mapped, content, refused) : NULL;
}

static const store_ops operations = {
    .read = view_read,
    .exists = view_exists,
    .write = view_write,
    .copy = view_copy,
    .multipart_begin = upload_begin,
    .multipart_send = upload_send,
    .multipart_commit = upload_commit,
    .multipart_abort = upload_abort,
    .multipart_free = upload_free,
    .probe_pieces = view_probe_pieces,
    .abort_uploads = view_abort_uploads,
    .list = view_list,
    .remove = view_remove,
    .read_lock = view_read_lock,
    .extend_lock = view_extend_lock,
    .read_clock = view_read_clock,
    .forget_cached = view_forget_cached,
    .prune_folder = view_prune_folder,
    .close = view_close,
};

store *store_open_view(store *inner, const char *folder)
{
    view *v = NEW(view);
    v->inner = inner;
    v->folder = str_format("%s/", folder);
    v->operations = operations;
    v->operations.versions = inner->ops->versions ? &version_operations : NULL;
    v->base.ops = &v->operations;
    v->base.rate = inner->rate;
    v->base.abilities = inner->abilities;
    v->base.identity = str_format("%s/%s", inner->identity, folder);
    v->base.location = str_format("%s/%s", inner->location, folder);
    return &v->base;
}
