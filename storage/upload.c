#include "storage/upload.h"

#include <string.h>

/* Long enough that the wait for a reply is a small share of a request. */
#define USUAL_PART_SIZE (8 * MIB)

typedef struct {
    upload *owner;
    unsigned number;
    bool is_whole_object;
    size_t length;
    VEC(struct iovec) pieces;
} chunk;

struct upload {
    engine *engine;
    store *store;
    task_group *group;
    char *key;
    size_t part_size;
    bool replaces;

    /* The feeding thread's. */
    chunk *filling;
    unsigned chunk_count;
    uint64_t size;
    char *receipt_key;
    buf receipt;

    atomic_uint holders; /* the feeder and each chunk on its way; the last one out commits */
    atomic_bool spoiled;
    pthread_mutex_t lock;
    multipart *parts; /* begun under `lock` */
};

upload *upload_new(engine *e, store *s, task_group *group, const char *key, uint64_t size_bound)
{
    size_t usual =
        budget_total(e->memory) < 96 * MIB ? store_abilities_of(s)->smallest_piece : USUAL_PART_SIZE;
    upload *u = NEW(upload);
    *u = (upload){.engine = e,
                  .store = s,
                  .group = group,
                  .key = str_copy(key),
                  .part_size =
                      MAX(usual, round_up(size_bound / (store_abilities_of(s)->most_pieces * 9 / 10), MIB)),
                  .holders = 1,
                  .lock = PTHREAD_MUTEX_INITIALIZER};
    return u;
}

void upload_allow_replacing(upload *u)
{
    u->replaces = true;
}

static err *release(upload *u)
{
    if (--u->holders > 0)
        return NULL;
    err *e = NULL;
    if (u->parts && u->replaces)
        multipart_allow_replacing(u->parts);
    if (u->parts && !u->spoiled && !(e = cancel_check()))
        e = multipart_commit(u->parts, u->chunk_count);
    if (u->receipt_key && !u->spoiled && !e)
        e = store_create_bytes(u->store, u->receipt_key, u->receipt.data, u->receipt.length);
    multipart_free(u->parts);
    buf_free(&u->receipt);
    free(u->receipt_key);
    free(u->key);
    free(u);
    return e;
}

static void chunk_free(chunk *c, size_t reserved)
{
    VEC_EACH (piece, &c->pieces)
        free(piece->iov_base);
    VEC_FREE(&c->pieces);
    budget_return(c->owner->engine->memory, reserved);
    free(c);
}

static err *send_part(upload *u, const chunk *c)
{
    err *e = NULL;
    pthread_mutex_lock(&u->lock);
    if (!u->parts && !u->spoiled)
        e = multipart_begin(u->store, u->key, u->part_size, &u->parts);
    if (e)
        u->spoiled = true;
    pthread_mutex_unlock(&u->lock);
    return u->spoiled ? e : multipart_send(u->parts, c->number, c->pieces.items, c->pieces.count);
}

static err *send_whole(upload *u, const chunk *c)
{
    return (u->replaces ? store_replace_pieces : store_create)(u->store, u->key, c->pieces.items,
                                                               c->pieces.count);
}

static err *send_chunk(void *task)
{
    chunk *c = task;
    upload *u = c->owner;
    err *e = cancel_check();
    if (!e)
        e = c->is_whole_object ? send_whole(u, c) : send_part(u, c);
    if (e)
        u->spoiled = true;
    chunk_free(c, c->length);
    return err_first(e, release(u));
}

static chunk *chunk_new(upload *u)
{
    chunk *c = NEW(chunk);
    c->owner = u;
    c->number = u->chunk_count++;
    return c;
}

/* A chunk's memory is taken at once, so that no feeder waits while holding half of one. */
static err *start_next_chunk(upload *u)
{
    if (u->filling) {
        u->holders++;
        pool_submit(u->engine->uploads, u->group, send_chunk, u->filling);
        u->filling = NULL;
    }
    TRY(budget_take(u->engine->memory, u->part_size));
    u->filling = chunk_new(u);
    return NULL;
}

static void add_piece(upload *u, void *block, size_t length)
{
    VEC_PUSH(&u->filling->pieces, (struct iovec){block, length});
    u->filling->length += length;
    u->size += length;
}

static err *append_copy(void *context, const void *data, size_t length)
{
    upload *u = context;
    for (size_t done = 0, fits = 0; done < length; done += fits) {
        if (!u->filling || u->filling->length == u->part_size)
            TRY(start_next_chunk(u));
        fits = MIN(length - done, u->part_size - u->filling->length);
        add_piece(u, memcpy(mem_alloc(fits), (const char *)data + done, fits), fits);
    }
    return NULL;
}

err *upload_give(upload *u, void *block, size_t length)
{
    if (u->filling && length <= u->part_size - u->filling->length) {
        add_piece(u, block, length);
        return NULL;
    }
    err *e = append_copy(u, block, length);
    free(block);
    return e;
}

sink upload_sink(upload *u)
{
    return (sink){append_copy, u};
}

void upload_add_receipt(upload *u, const char *key, buf *content)
{
    u->receipt_key = str_copy(key);
    u->receipt = *content;
    *content = (buf){0};
}

uint64_t upload_size(const upload *u)
{
    return u->size;
}

bool upload_is_multipart(const upload *u)
{
    return u->chunk_count > 1;
}

static void finish(upload *u)
{
    chunk *last = u->filling ? u->filling : chunk_new(u);
    if (u->filling)
        budget_return(u->engine->memory, u->part_size - last->length);
    last->is_whole_object = last->number == 0;
    /* The feeder's hold passes to the last chunk. */
    pool_submit(u->engine->uploads, u->group, send_chunk, last);
}

err *upload_end(upload *u, err *outcome)
{
    if (!outcome) {
        finish(u);
        return NULL;
    }
    u->spoiled = true;
    if (u->filling)
        chunk_free(u->filling, u->part_size);
    return err_first(outcome, release(u));
}
