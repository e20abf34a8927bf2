/*
 * Streams a large object in order while the ranges after the current one arrive on other connections.
 *
 * Reading ahead takes only memory that is free at that moment. Without any, the next range is streamed on the
 * calling thread with no buffer, so a download always makes progress.
 */
#include "storage/download.h"

#include <inttypes.h>
#include <string.h>

#define RANGE_SIZE (8 * MIB)
#define MAX_RANGES_AHEAD 16

typedef struct {
    char *into;
    size_t room;
} filler;

static err *fill(void *context, const void *data, size_t length)
{
    filler *f = context;
    if (length > f->room)
        return err_new(ERR_CORRUPT, "the store sent more than was asked for");
    memcpy(f->into, data, length);
    f->into += length;
    f->room -= length;
    return NULL;
}

err *download_range(store *s, const char *key, uint64_t object_size, uint64_t offset, size_t length,
                    void *into)
{
    filler f = {into, length};
    uint64_t actual = 0;
    TRY(store_read(s, key, offset, length, (sink){fill, &f}, &actual));
    if (actual != object_size || f.room > 0)
        return err_about(err_new(ERR_CORRUPT, "%s/%s is not the %" PRIu64 " bytes that were written",
                                 store_location(s), key, object_size),
                         key);
    return NULL;
}

typedef struct download download;

typedef struct {
    download *owner;
    uint64_t offset;
    size_t length;
    char *data;
    latch arrived;
} range;

struct download {
    engine *engine;
    store *store;
    const char *key;
    sink out;
    task_group group;
    uint64_t size;
    uint64_t requested; /* bytes from the start */
    range ring[MAX_RANGES_AHEAD];
    size_t oldest, count;
};

static err *fetch_range(void *task)
{
    range *r = task;
    download *d = r->owner;
    err *e = download_range(d->store, d->key, d->size, r->offset, r->length, r->data);
    group_fail(&d->group, err_is(e, ERR_NOT_FOUND) ? err_as(ERR_CORRUPT, e) : e);
    latch_open(&r->arrived);
    return NULL;
}

/* Never waits for memory, which other downloads may hold while they wait too. */
static void request_more(download *d)
{
    size_t most = MIN(MIN(MAX_RANGES_AHEAD, d->engine->size.download_connections),
                      engine_share(d->engine, SHARE_READ_AHEAD) / RANGE_SIZE);
    while (d->requested < d->size && d->count < most) {
        size_t length = MIN(d->size - d->requested, RANGE_SIZE);
        if (!budget_try_take(d->engine->memory, length))
            return;
        range *r = &d->ring[(d->oldest + d->count++) % MAX_RANGES_AHEAD];
        *r = (range){.owner = d, .offset = d->requested, .length = length, .data = mem_alloc(length)};
        d->requested += length;
        pool_submit(d->engine->downloads, &d->group, fetch_range, r);
    }
}

static void drop_oldest(download *d)
{
    range *r = &d->ring[d->oldest];
    free(r->data);
    budget_return(d->engine->memory, r->length);
    d->oldest = (d->oldest + 1) % MAX_RANGES_AHEAD;
    d->count--;
}

static err *pass_on(void *context, const void *data, size_t length)
{
    download *d = context;
    request_more(d);
    return sink_write(d->out, data, length);
}

/* Streams the next range without a buffer. The first one also tells the object's size. */
static err *stream_next(download *d)
{
    uint64_t offset = d->requested;
    d->requested += RANGE_SIZE;
    err *e = store_read(d->store, d->key, offset, RANGE_SIZE, (sink){pass_on, d}, &d->size);
    return offset > 0 && err_is(e, ERR_NOT_FOUND) ? err_as(ERR_CORRUPT, e) : e;
}

static err *deliver_oldest(download *d)
{
    range *r = &d->ring[d->oldest];
    latch_wait(&r->arrived);
    TRY(cancel_check());
    TRY(sink_write(d->out, r->data, r->length));
    drop_oldest(d);
    request_more(d);
    return NULL;
}

err *download_object(engine *e, store *s, const char *key, sink out)
{
    download d = {.engine = e, .store = s, .key = key, .out = out};
    group_begin(&d.group);
    err *failure = stream_next(&d);
    while (!failure && (d.count > 0 || d.requested < d.size))
        failure = d.count > 0 ? deliver_oldest(&d) : stream_next(&d);
    failure = group_end(&d.group, failure);
    while (d.count > 0)
        drop_oldest(&d);
    return failure;
}
