#include "backup/chain/frame_cache.h"

#include <string.h>

/* Of an unpacked frame. The compressed one is short-lived, and is covered by its reader's own memory. */
#define USUAL_FRAME_MEMORY (MIB + 8 * KIB)

typedef struct {
    const index_part *part; /* NULL while it is free */
    size_t frame;
    uint8_t *bytes; /* NULL while it is on its way */
    size_t readers;
    uint64_t used_at;
} slot;

struct frame_cache {
    engine *engine;
    size_t count;
    pthread_mutex_t lock; /* guards the rest */
    pthread_cond_t changed;
    slot *slots;
    uint64_t clock, downloaded;
};

err *frame_cache_new(engine *e, size_t frames, frame_cache **out)
{
    size_t count = MIN(frames, engine_share(e, SHARE_FRAME_CACHE) / USUAL_FRAME_MEMORY);
    TRY(budget_reserve(e->memory, count * USUAL_FRAME_MEMORY));
    *out = NEW(frame_cache);
    **out = (frame_cache){e, count, PTHREAD_MUTEX_INITIALIZER, PTHREAD_COND_INITIALIZER,
                          mem_zeroed(count, sizeof(slot))};
    return NULL;
}

/* The frame's slot if it is ready, else the least recently used one, emptied. NULL if that takes waiting. */
static slot *try_slot(frame_cache *cache, const index_part *part, size_t frame)
{
    slot *oldest = NULL;
    for (slot *s = cache->slots; s < cache->slots + cache->count; s++) {
        if (s->part == part && s->frame == frame)
            return s->bytes ? s : NULL;
        if (s->readers == 0 && (!oldest || s->used_at < oldest->used_at))
            oldest = s;
    }
    if (oldest) {
        free(oldest->bytes);
        *oldest = (slot){part, frame};
    }
    return oldest;
}

static err *download(const chain_part *part, size_t number, uint8_t **bytes)
{
    AUTO_FREE uint8_t *packed = NULL;
    TRY(chain_part_download(part, number, number + 1, &packed));
    *bytes = mem_alloc(part->index.frames.items[number].size);
    return chain_part_unpack(part, number, packed, *bytes);
}

/* Downloads the frame on this thread, unless it is there or on its way. */
static err *read_frame(frame_cache *cache, const chain_part *part, size_t frame, size_t at, void *into,
                       size_t length)
{
    slot *s = NULL;
    pthread_mutex_lock(&cache->lock);
    while (!(s = try_slot(cache, part->summary, frame)))
        pthread_cond_wait(&cache->changed, &cache->lock);
    s->readers++;
    uint8_t *bytes = s->bytes;
    pthread_mutex_unlock(&cache->lock);

    bool is_missing = !bytes;
    err *e = bytes ? NULL : download(part, frame, &bytes);
    if (e)
        free(bytes);
    else
        memcpy(into, bytes + at, length);

    pthread_mutex_lock(&cache->lock);
    cache->downloaded += is_missing && !e ? part->index.frames.items[frame].stored_size : 0;
    *s = e ? (slot){0} : (slot){part->summary, frame, bytes, s->readers - 1, ++cache->clock};
    pthread_cond_broadcast(&cache->changed);
    pthread_mutex_unlock(&cache->lock);
    return e;
}

/* Copies as many pages as follow each other in one frame, and says how many bytes that was. */
static err *read_run(frame_cache *cache, const chain_file *file, size_t page, uint8_t *into, size_t *length)
{
    page_origin origin = file->origins[page];
    const chain_layer *layer = &file->layers.items[origin.layer];
    uint64_t position = layer->entry->offset + (uint64_t)origin.slot * HASHED_PAGE;
    size_t number = index_find_frame(&layer->part->index, position), pages = 1;
    const index_frame *frame = &layer->part->index.frames.items[number];
    *length = MIN(*length, frame->offset + frame->size - position);
    while (pages * HASHED_PAGE < *length && file->origins[page + pages].layer == origin.layer &&
           file->origins[page + pages].slot == origin.slot + pages)
        pages++;
    *length = MIN(*length, pages * HASHED_PAGE);
    err *e = read_frame(cache, layer->part, number, position - frame->offset, into, *length);
    return chain_part_blame(layer->part, number,
                            e ? e : chain_part_check(layer->part, layer->entry, origin.slot, into, *length));
}

err *frame_cache_read_file(frame_cache *cache, const chain_file *file, uint64_t offset, void *into,
                           size_t length)
{
    for (size_t done = 0, run = 0; done < length; done += run) {
        run = length - done;
        TRY(read_run(cache, file, (offset + done) / HASHED_PAGE, (uint8_t *)into + done, &run));
    }
    return NULL;
}

uint64_t frame_cache_free(frame_cache *cache)
{
    if (!cache)
        return 0;
    uint64_t downloaded = cache->downloaded;
    for (size_t i = 0; i < cache->count; i++)
        free(cache->slots[i].bytes);
    budget_release(cache->engine->memory, cache->count * USUAL_FRAME_MEMORY);
    free(cache->slots);
    free(cache);
    return downloaded;
}
