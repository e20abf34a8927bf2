#include "storage/pinned.h"

#include "base/text.h"
#include "storage/store_impl.h"

typedef struct {
    store base;
    store *inner;
    const store_version *version;
} pinned;

static err *pinned_read(store *s, const char *key, uint64_t offset, uint64_t length, sink out,
                        uint64_t *object_size)
{
    const pinned *p = (pinned *)s;
    if (text_equal(key, p->version->key))
        return p->inner->ops->versions->read(p->inner, key, p->version->id, offset, length, out, object_size);
    return p->inner->ops->read(p->inner, key, offset, length, out, object_size);
}

static err *pinned_exists(store *s, const char *key, bool *exists)
{
    const pinned *p = (pinned *)s;
    *exists = text_equal(key, p->version->key);
    return *exists ? NULL : p->inner->ops->exists(p->inner, key, exists);
}

static err *pinned_list(store *s, const store_query *query, store_listing *out)
{
    const pinned *p = (pinned *)s;
    return p->inner->ops->list(p->inner, query, out);
}

static store_clock pinned_read_clock(store *s)
{
    return store_read_clock(((pinned *)s)->inner);
}

static void pinned_close(store *s)
{
    free(s);
}

static const store_ops operations = {
    .read = pinned_read,
    .exists = pinned_exists,
    .list = pinned_list,
    .read_clock = pinned_read_clock,
    .close = pinned_close,
};

store *store_open_pinned(store *inner, const store_version *version)
{
    pinned *p = NEW(pinned);
    p->inner = inner;
    p->version = version;
    p->base.ops = &operations;
    p->base.rate = inner->rate;
    p->base.abilities = inner->abilities;
    p->base.identity = str_copy(inner->identity);
    p->base.location = str_copy(inner->location);
    return &p->base;
}
