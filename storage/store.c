/*
 * What all stores share, around the operations of storage/store_impl.h: naming the object in errors, the rate
 * limit, sorting listings, and looking before a create where the store is not known to refuse overwrites.
 */
#include "storage/store_impl.h"

#include <string.h>

#include "base/log.h"
#include "base/task.h"
#include "base/text.h"
#include "base/units.h"

#define ABORT_SECONDS 5
#define MOST_VERSIONS 3
/* Smaller transfers, such as a lease's renewal, must not queue behind a backup's uploads. */
#define SMALLEST_LIMITED (4 * KIB)

err *store_about(err *e, const char *action, const store *s, const char *key)
{
    return err_about(err_wrap(e, "%s %s/%s", action, s->location, key), key);
}

err *store_name_object(const store *s, const char *key, err *e)
{
    return text_equal(err_object(e), key) ? e : err_about(err_wrap(e, "%s/%s", s->location, key), key);
}

void store_close(store *s)
{
    if (!s)
        return;
    free(s->identity);
    free(s->location);
    s->ops->close(s);
}

const char *store_location(const store *s)
{
    return s->location;
}

const char *store_identity(const store *s)
{
    return s->identity;
}

store_clock store_read_clock(store *s)
{
    return s->ops->read_clock(s);
}

void store_require_key(store *s, const char *key)
{
    s->required_key = key;
}

typedef struct {
    throttle *rate;
    sink out;
    size_t passed;
} limited_read;

static err *pass_within_rate(void *context, const void *data, size_t length)
{
    limited_read *limited = context;
    limited->passed += length;
    if (limited->passed >= SMALLEST_LIMITED)
        TRY(throttle_pay(limited->rate, length));
    return sink_write(limited->out, data, length);
}

/* Waits before the request and not during it, which a store would take for a stall. */
static err *pay_for_write(store *s, const struct iovec *buffers, size_t count)
{
    uint64_t length = buffers_length(buffers, count);
    return length < SMALLEST_LIMITED ? NULL : throttle_pay(s->rate, length);
}

err *store_read_once(store *s, const char *key, const char *version, uint64_t offset, uint64_t length,
                     sink out, uint64_t *object_size)
{
    uint64_t unwanted = 0;
    limited_read limited = {s->rate, out};
    if (s->rate->bytes_per_second > 0)
        out = (sink){pass_within_rate, &limited};
    uint64_t *size = object_size ? object_size : &unwanted;
    err *e = version ? s->ops->versions->read(s, key, version, offset, length, out, size)
                     : s->ops->read(s, key, offset, length, out, size);
    return store_about(e, "read", s, key);
}

err *store_read(store *s, const char *key, uint64_t offset, uint64_t length, sink out, uint64_t *object_size)
{
    err *e = store_read_once(s, key, NULL, offset, length, out, object_size);
    return err_is(e, ERR_CHANGED) ? err_as(ERR_TRANSIENT, e) : e;
}

typedef struct {
    collector bounded;
    uint64_t size;
} whole_read;

static err *collect_unless_too_large(void *context, const void *data, size_t length)
{
    whole_read *whole = context;
    if (whole->size > whole->bounded.limit)
        return err_new(ERR_CORRUPT, "it has %s, and the limit is %s", format_size(whole->size).text,
                       format_size(whole->bounded.limit).text);
    return sink_write(collector_sink(&whole->bounded), data, length);
}

/* Small objects are replaced and removed all the time, even between a broken reply and its resumption. */
err *store_get(store *s, const char *key, size_t limit, buf *out)
{
    whole_read whole = {{out, limit}};
    size_t before = out->length;
    for (int version = 1;; version++) {
        err *e = store_read_once(s, key, NULL, 0, STORE_TO_END, (sink){collect_unless_too_large, &whole},
                                 &whole.size);
        if (!err_is(e, ERR_CHANGED))
            return e;
        if (version == MOST_VERSIONS)
            return err_as(ERR_TRANSIENT, e);
        err_free(e);
        buf_truncate(out, before);
    }
}

void store_forget_cached(store *s, const char *key)
{
    if (s->ops->forget_cached)
        s->ops->forget_cached(s, key);
}

err *store_get_fresh(store *s, const char *key, size_t limit, buf *out)
{
    store_forget_cached(s, key);
    return store_get(s, key, limit, out);
}

err *store_exists(store *s, const char *key, bool *exists)
{
    return store_about(s->ops->exists(s, key, exists), "look for", s, key);
}

static err *refuse_existing(store *s, const char *key)
{
    bool exists = false;
    TRY(s->ops->exists(s, key, &exists));
    return exists ? err_new(ERR_CONFLICT, "it exists already") : NULL;
}

static err *look_before_writing(store *s, const char *key)
{
    return s->conditional_writes_trusted ? NULL : refuse_existing(s, key);
}

err *store_create(store *s, const char *key, const struct iovec *buffers, size_t count)
{
    TRY(pay_for_write(s, buffers, count));
    err *e = look_before_writing(s, key);
    return store_about(e ? e : s->ops->write(s, key, buffers, count, false), "write", s, key);
}

err *store_create_bytes(store *s, const char *key, const void *data, size_t length)
{
    return store_create(s, key, &(struct iovec){(void *)data, length}, 1);
}

err *store_create_unique(store *s, const char *key, const struct iovec *buffers, size_t count)
{
    TRY(pay_for_write(s, buffers, count));
    return store_about(s->ops->write(s, key, buffers, count, !s->conditional_writes_trusted), "write", s,
                       key);
}

err *store_replace(store *s, const char *key, const void *data, size_t length)
{
    return store_about(s->ops->write(s, key, &(struct iovec){(void *)data, length}, 1, true), "write", s,
                       key);
}

err *store_replace_buffers(store *s, const char *key, const struct iovec *buffers, size_t count)
{
    TRY(pay_for_write(s, buffers, count));
    return store_about(s->ops->write(s, key, buffers, count, true), "write", s, key);
}

err *store_copy(store *s, const char *from, const char *to)
{
    err *e = look_before_writing(s, to);
    return store_about(e ? e : s->ops->copy(s, from, to), "copy", s, from);
}

err *store_probe_conditional_writes(store *s, const char *key, bool *honoured)
{
    static const char content[] = "wal-c wrote this to learn whether the store refuses overwrites.\n";
    const struct iovec buffer = {(void *)content, sizeof content - 1};
    *honoured = false;
    for (int attempt = 0; attempt < 2 && !*honoured; attempt++) {
        err *e = s->ops->write(s, key, &buffer, 1, false);
        *honoured = err_is(e, ERR_CONFLICT);
        TRY(store_about(err_ignore(ERR_CONFLICT, e), "write", s, key));
    }
    if (*honoured && s->ops->probe_pieces)
        TRY(store_about(s->ops->probe_pieces(s, key, &buffer, honoured), "write", s, key));
    if (!*honoured)
        log_warning("%s cannot refuse an overwrite, so two writers that store one name at the same moment "
                    "can both succeed; stop an old primary before you promote another",
                    s->location);
    return NULL;
}

void store_trust_conditional_writes(store *s)
{
    s->conditional_writes_trusted = true;
}

bool store_refuses_overwrites(const store *s)
{
    return s->conditional_writes_trusted;
}

void store_follow_rules(store *s, object_rules_source source, void *context)
{
    s->rules_source = source;
    s->rules_context = context;
}

const store_abilities *store_abilities_of(const store *s)
{
    return &s->abilities;
}

err *store_read_lock(store *s, const char *key, object_lock *out)
{
    *out = (object_lock){0};
    return store_about(s->ops->read_lock(s, key, out), "read the lock of", s, key);
}

err *store_extend_lock(store *s, const char *key, object_lock wanted)
{
    return store_about(s->ops->extend_lock(s, key, wanted), "extend the lock of", s, key);
}

err *multipart_begin(store *s, const char *key, size_t piece_size, multipart **out)
{
    TRY(store_about(s->ops->multipart_begin(s, key, piece_size, out), "start writing", s, key));
    (*out)->store = s;
    (*out)->key = str_copy(key);
    return NULL;
}

void multipart_allow_replacing(multipart *m)
{
    m->replaces = true;
}

err *multipart_send(multipart *m, unsigned number, const struct iovec *buffers, size_t count)
{
    TRY(pay_for_write(m->store, buffers, count));
    err *e = number < m->store->abilities.most_pieces
                 ? m->store->ops->multipart_send(m, number, buffers, count)
                 : err_new(ERR_INVALID, "it needs more than %u pieces", m->store->abilities.most_pieces);
    return store_about(e, "write", m->store, m->key);
}

/* Some stores, such as older Ceph, refuse to overwrite with a whole object but not with one made of pieces.
 */
err *multipart_commit(multipart *m, unsigned piece_count)
{
    err *e = m->replaces ? NULL : refuse_existing(m->store, m->key);
    if (!e)
        e = m->store->ops->multipart_commit(m, piece_count);
    m->committed = !e;
    return store_about(e, "finish writing", m->store, m->key);
}

static err *abort_upload(void *upload)
{
    multipart *m = upload;
    return store_about(m->store->ops->multipart_abort(m), "abandon the upload of", m->store, m->key);
}

void multipart_free(multipart *m)
{
    if (!m)
        return;
    if (!m->committed)
        log_and_free(LOG_WARNING, run_shielded(ABORT_SECONDS, abort_upload, m));
    free(m->key);
    m->store->ops->multipart_free(m);
}

err *store_abort_uploads(store *s, const char *prefix)
{
    return store_about(s->ops->abort_uploads(s, prefix), "abandon unfinished uploads under", s, prefix);
}

static int compare_keys(const void *a, const void *b)
{
    return strcmp(((const store_object *)a)->key, ((const store_object *)b)->key);
}

err *store_list(store *s, const store_query *query, store_listing *out)
{
    err *e = s->ops->list(s, query, out);
    if (e) {
        store_listing_free(out);
        return store_about(e, "list", s, query->prefix);
    }
    VEC_SORT(out, compare_keys);
    while (query->limit > 0 && out->count > query->limit)
        free(out->items[--out->count].key);
    return NULL;
}

const store_object *store_listing_find(const store_listing *listing, const char *key)
{
    store_object wanted = {.key = (char *)key};
    return listing->count ? bsearch(&wanted, listing->items, listing->count, sizeof wanted, compare_keys)
                          : NULL;
}

void store_listing_free(store_listing *listing)
{
    VEC_EACH (object, listing)
        free(object->key);
    VEC_FREE(listing);
}

err *store_remove(store *s, const strings *keys)
{
    return keys->count == 0 ? NULL : err_wrap(s->ops->remove(s, keys), "remove from %s", s->location);
}

err *store_remove_one(store *s, const char *key)
{
    AUTO_STRINGS strings keys = {0};
    strings_add(&keys, str_copy(key));
    return store_remove(s, &keys);
}

err *store_remove_under(store *s, const char *prefix)
{
    AUTO_LISTING store_listing objects = {0};
    AUTO_STRINGS strings keys = {0};
    TRY(store_list(s, &(store_query){.prefix = prefix}, &objects));
    VEC_EACH (object, &objects)
        strings_add(&keys, str_copy(object->key));
    return store_remove(s, &keys);
}

void store_prune_folder(store *s, const char *folder)
{
    if (s->ops->prune_folder)
        s->ops->prune_folder(s, folder);
}
