#include "storage/versions.h"

#include <string.h>

#include "storage/store_impl.h"

#define REVIVED_PIECE (16 * MIB)

/* Ties keep the order in which the store listed them, which the pointers show. */
static int compare_versions(const void *a, const void *b)
{
    const store_version *left = *(store_version *const *)a, *right = *(store_version *const *)b;
    int by_key = strcmp(left->key, right->key);
    if (by_key)
        return by_key;
    if (left->is_current != right->is_current)
        return left->is_current ? -1 : 1;
    if (left->modified != right->modified)
        return left->modified > right->modified ? -1 : 1;
    return (left > right) - (left < right);
}

bool store_may_keep_versions(const store *s)
{
    return s->ops->versions;
}

err *store_collect_versions(store *s, const store_query *query, store_versions *out)
{
    store_versions listed = {0};
    err *e = s->ops->versions ? s->ops->versions->list(s, query, &listed) : NULL;
    if (e) {
        store_versions_free(&listed);
        return e;
    }
    VEC(store_version *) order = {0};
    VEC_EACH (version, &listed)
        VEC_PUSH(&order, version);
    VEC_SORT(&order, compare_versions);
    VEC_EACH (version, &order)
        VEC_PUSH(out, **version);
    VEC_FREE(&order);
    VEC_FREE(&listed);
    return NULL;
}

err *store_list_versions(store *s, const store_query *query, store_versions *out)
{
    return store_about(store_collect_versions(s, query, out), "list the versions of", s, query->prefix);
}

void store_versions_free(store_versions *versions)
{
    VEC_EACH (version, versions) {
        free(version->key);
        free(version->id);
    }
    VEC_FREE(versions);
}

err *store_read_version(store *s, const store_version *version, uint64_t offset, uint64_t length, sink out)
{
    /* A store that is refused a range would look at the key's current object, and not at this one. */
    if (offset >= version->size)
        return NULL;
    return store_read_once(s, version->key, version->id, offset, length, out, NULL);
}

static err *read_piece(store *s, const store_version *version, uint64_t offset, size_t length, buf *out)
{
    collector piece = {out, length};
    buf_truncate(out, 0);
    TRY(store_read_version(s, version, offset, length, collector_sink(&piece)));
    if (out->length == MIN(length, version->size - offset))
        return NULL;
    return store_name_object(s, version->key, err_new(ERR_SYSTEM, "its old version is shorter than listed"));
}

static err *revive_through_this_host(store *s, const store_version *version)
{
    AUTO_BUF buf piece = {0};
    size_t piece_size = MAX(REVIVED_PIECE, version->size / s->abilities.most_pieces + 1);
    if (version->size <= piece_size) {
        TRY(read_piece(s, version, 0, piece_size, &piece));
        return store_replace_buffers(s, version->key, &(struct iovec){piece.data, piece.length}, 1);
    }
    multipart *upload = NULL;
    TRY(multipart_begin(s, version->key, piece_size, &upload));
    multipart_allow_replacing(upload);
    err *e = NULL;
    unsigned count = 0;
    for (uint64_t offset = 0; offset < version->size && !e; offset += piece_size) {
        e = read_piece(s, version, offset, piece_size, &piece);
        e = e ? e : multipart_send(upload, count++, &(struct iovec){piece.data, piece.length}, 1);
    }
    e = e ? e : multipart_commit(upload, count);
    multipart_free(upload);
    return e;
}

err *store_revive_version(store *s, const store_version *version)
{
    if (s->ops->versions->revive) {
        err *e = s->ops->versions->revive(s, version);
        if (!err_is(e, ERR_INVALID))
            return store_about(e, "bring back", s, version->key);
        err_free(e);
    }
    return revive_through_this_host(s, version);
}

err *store_remove_version(store *s, const store_version *version)
{
    err *e = version->id ? s->ops->versions->remove(s, version) : NULL;
    return store_about(e, "remove an old version of", s, version->key);
}

err *store_list_deleted(store *s, const store_query *query, store_listing *out)
{
    AUTO_VERSIONS store_versions versions = {0};
    TRY(store_list_versions(s, query, &versions));
    VEC_EACH (version, &versions) {
        if (!version->is_current || !version->is_deletion)
            continue;
        bool is_told = version->modified || version == VEC_LAST(&versions);
        VEC_PUSH(out, ((store_object){str_copy(version->key), .modified = version[!is_told].modified}));
    }
    return NULL;
}

bool store_has_met_deleted(const store *s)
{
    const version_ops *ops = s->ops->versions;
    return ops && ops->has_met_deleted && ops->has_met_deleted(s);
}

err *store_read_protection(store *s, store_protection *out)
{
    if (!s->ops->versions) {
        *out = (store_protection){BUCKET_NO, BUCKET_NO, .ends_versions = BUCKET_NO};
        return NULL;
    }
    *out = (store_protection){0};
    return err_wrap(s->ops->versions->read_protection(s, out), "read the settings of %s", s->location);
}
