#include "backup/copy/objects.h"

#include <string.h>

#include "storage/download.h"
#include "storage/upload.h"

err *copy_differs(const copy_pair *pair, const char *key)
{
    return err_hint(err_new(ERR_INVALID, "%s/%s differs from the one in %s", store_location(pair->to->store),
                            key, store_location(pair->from->store)),
                    "nothing was overwritten; if a server archives there, copy to a new place");
}

err *copy_compare(const copy_pair *pair, const char *key)
{
    AUTO_BUF buf original = {0};
    AUTO_BUF buf copy = {0};
    err *e = store_get(pair->from->store, key, SENTINEL_LIMIT, &original);
    if (!e)
        e = store_get(pair->to->store, key, SENTINEL_LIMIT, &copy);
    if (e)
        return err_ignore(ERR_NOT_FOUND, e);
    bool equal =
        original.length == copy.length && memcmp(buf_text(&original), buf_text(&copy), copy.length) == 0;
    return equal ? NULL : copy_differs(pair, key);
}

err *copy_want(const copy_pair *pair, const store_object *object, const store_listing *present,
               copy_items *items)
{
    const store_object *there = store_listing_find(present, object->key);
    if (!there)
        VEC_PUSH(items, (copy_item){object});
    return there && there->size != object->size ? copy_differs(pair, object->key) : NULL;
}

typedef struct {
    const copy_pair *pair;
    copy_item *item;
    task_group *group;
    progress *bar;
    upload *upload;
    latch *previous, done;
} transfer;

static err *pass_on(void *context, const void *data, size_t length)
{
    transfer *t = context;
    if (t->bar)
        progress_add(t->bar, length);
    return sink_write(upload_sink(t->upload), data, length);
}

static err *move_bytes(transfer *t)
{
    archive *from = t->pair->from, *to = t->pair->to;
    const store_object *object = t->item->object;
    task_group group;
    TRY(cancel_check());
    group_begin(&group);
    t->upload = upload_new(to->engine, to->store, &group, object->key, object->size);
    err *e = download_object(from->engine, from->store, object->key, (sink){pass_on, t});
    t->item->vanished = err_is(e, ERR_NOT_FOUND);
    if (!e && upload_size(t->upload) != object->size)
        e = err_new(ERR_TRANSIENT, "%s/%s has changed since it was listed", store_location(from->store),
                    object->key);
    e = group_end(&group, upload_end(t->upload, e));
    if (!e) {
        t->pair->totals->objects++;
        t->pair->totals->bytes += object->size;
    }
    /* Another copy, or a server, was first. */
    if (err_is(e, ERR_CONFLICT))
        return err_first(err_ignore(ERR_CONFLICT, e), copy_compare(t->pair, object->key));
    return t->item->vanished ? err_ignore(ERR_NOT_FOUND, e) : e;
}

static err *run_transfer(void *task)
{
    transfer *t = task;
    group_fail(t->group, move_bytes(t));
    /* The thread takes no further object while an earlier one is unfinished. */
    if (t->previous)
        latch_wait(t->previous);
    latch_open(&t->done);
    return NULL;
}

err *copy_objects(const copy_pair *pair, copy_items *items, unsigned window, const char *activity)
{
    if (items->count == 0)
        return NULL;
    uint64_t size = 0;
    VEC_EACH (item, items)
        size += item->object->size;
    AUTO_FREE transfer *transfers = mem_zeroed(items->count, sizeof(transfer));
    progress *bar = activity ? progress_start(activity, size) : NULL;
    pool *threads = pool_new(window, 0);
    task_group group;
    group_begin(&group);
    for (size_t i = 0; i < items->count; i++) {
        transfers[i] =
            (transfer){pair, &items->items[i], &group, bar, NULL, i > 0 ? &transfers[i - 1].done : NULL};
        pool_submit(threads, &group, run_transfer, &transfers[i]);
    }
    err *e = group_end(&group, NULL);
    pool_free(threads);
    progress_end(bar);
    return e;
}
