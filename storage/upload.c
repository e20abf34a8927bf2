/*
 * One thread fills a piece at a time, and hands each full one to the upload pool. A full piece is sent only
 * when another byte arrives, so an object that fits in one piece takes a single request.
 *
 * Nobody waits for the pieces. The feeder and each piece in flight hold a reference, and whoever drops the
 * last one commits the upload, or abandons it if anything has failed.
 */
#include "storage/upload.h"

#include <string.h>

/* Long enough that the wait for a reply is a small share of a request. */
#define USUAL_PIECE_SIZE (8 * MIB)

typedef struct {
    upload *owner;
    unsigned number;
    bool is_whole_object;
    size_t length;
    VEC(struct iovec) buffers;
} piece;

struct upload {
    engine *engine;
    store *store;
    task_group *group;
    char *key;
    size_t piece_size;
    bool replaces;

    /* The feeding thread's. */
    piece *filling;
    unsigned piece_count;
    uint64_t size;
    char *receipt_key;
    buf receipt;

    atomic_uint holders; /* the feeder and each piece on its way; the last one out commits */
    atomic_bool has_failed;
    pthread_mutex_t lock;
    multipart *multipart; /* begun under `lock` */
};

upload *upload_new(engine *e, store *s, task_group *group, const char *key, uint64_t size_bound)
{
    size_t usual =
        budget_total(e->memory) < 96 * MIB ? store_abilities_of(s)->smallest_piece : USUAL_PIECE_SIZE;
    upload *u = NEW(upload);
    *u = (upload){.engine = e,
                  .store = s,
                  .group = group,
                  .key = str_copy(key),
                  .piece_size =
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
    if (u->multipart && u->replaces)
        multipart_allow_replacing(u->multipart);
    if (u->multipart && !u->has_failed && !(e = cancel_check()))
        e = multipart_commit(u->multipart, u->piece_count);
    if (u->receipt_key && !u->has_failed && !e)
        e = store_create_bytes(u->store, u->receipt_key, u->receipt.data, u->receipt.length);
    multipart_free(u->multipart);
    buf_free(&u->receipt);
    free(u->receipt_key);
    free(u->key);
    free(u);
    return e;
}

static void piece_free(piece *p, size_t reserved)
{
    VEC_EACH (buffer, &p->buffers)
        free(buffer->iov_base);
    VEC_FREE(&p->buffers);
    budget_return(p->owner->engine->memory, reserved);
    free(p);
}

static err *send_piece(upload *u, const piece *p)
{
    err *e = NULL;
    pthread_mutex_lock(&u->lock);
    if (!u->multipart && !u->has_failed)
        e = multipart_begin(u->store, u->key, u->piece_size, &u->multipart);
    if (e)
        u->has_failed = true;
    pthread_mutex_unlock(&u->lock);
    return u->has_failed ? e : multipart_send(u->multipart, p->number, p->buffers.items, p->buffers.count);
}

static err *send_whole(upload *u, const piece *p)
{
    return (u->replaces ? store_replace_buffers : store_create)(u->store, u->key, p->buffers.items,
                                                                p->buffers.count);
}

static err *send_and_release(void *task)
{
    piece *p = task;
    upload *u = p->owner;
    err *e = cancel_check();
    if (!e)
        e = p->is_whole_object ? send_whole(u, p) : send_piece(u, p);
    if (e)
        u->has_failed = true;
    piece_free(p, p->length);
    return err_first(e, release(u));
}

static piece *piece_new(upload *u)
{
    piece *p = NEW(piece);
    p->owner = u;
    p->number = u->piece_count++;
    return p;
}

/* A piece's memory is taken at once, so that no feeder waits while holding half of one. */
static err *start_next_piece(upload *u)
{
    if (u->filling) {
        u->holders++;
        pool_submit(u->engine->uploads, u->group, send_and_release, u->filling);
        u->filling = NULL;
    }
    TRY(budget_take(u->engine->memory, u->piece_size));
    u->filling = piece_new(u);
    return NULL;
}

static void add_buffer(upload *u, void *block, size_t length)
{
    VEC_PUSH(&u->filling->buffers, (struct iovec){block, length});
    u->filling->length += length;
    u->size += length;
}

static err *append_copy(void *context, const void *data, size_t length)
{
    upload *u = context;
    for (size_t done = 0, fits = 0; done < length; done += fits) {
        if (!u->filling || u->filling->length == u->piece_size)
            TRY(start_next_piece(u));
        fits = MIN(length - done, u->piece_size - u->filling->length);
        add_buffer(u, memcpy(mem_alloc(fits), (const char *)data + done, fits), fits);
    }
    return NULL;
}

err *upload_give(upload *u, void *block, size_t length)
{
    if (u->filling && length <= u->piece_size - u->filling->length) {
        add_buffer(u, block, length);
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
    return u->piece_count > 1;
}

static void finish(upload *u)
{
    piece *last = u->filling ? u->filling : piece_new(u);
    if (u->filling)
        budget_return(u->engine->memory, u->piece_size - last->length);
    last->is_whole_object = last->number == 0;
    /* The feeder's hold passes to the last piece. */
    pool_submit(u->engine->uploads, u->group, send_and_release, last);
}

err *upload_end(upload *u, err *outcome)
{
    if (!outcome) {
        finish(u);
        return NULL;
    }
    u->has_failed = true;
    if (u->filling)
        piece_free(u->filling, u->piece_size);
    return err_first(outcome, release(u));
}
