/*
 * A request names one page, and is answered with the frame that holds it. All that the frame has of missing
 * pages is written, in neighbouring files too. Requests that move through a file in order are a scan, which
 * gets ever more frames in advance.
 */
#include "recovery/instant/demand.h"

#include "base/throttle.h"
#include "fillmap/requests.h"

#define PAGES_PER_FRAME (MIB / FILL_PAGE)
#define MOST_FRAMES_AHEAD 32
/* A frame packed and unpacked, and where the pages of a 1 GiB file are. */
#define MEMORY_PER_THREAD (3 * MIB)
#define MOST_THREADS_PER_QUEUE 32
#define IDLE_MILLIS 1000

typedef struct {
    size_t file;
    uint64_t asked, ahead; /* the last page that was asked for, and the end of what was fetched in advance */
    unsigned frames;
} scan;

typedef struct {
    const index_part *part;
    size_t frame;
} frame_place_in_chain;

struct demand {
    supplier *supplier;
    fill_map *map;
    pool *threads;

    pthread_mutex_t lock; /* guards the rest */
    pthread_cond_t changed;
    VEC(frame_place_in_chain) on_their_way;
    scan scans[64]; /* by the file's number */
};

static frame_place_in_chain *find_on_its_way(demand *d, frame_place_in_chain place)
{
    VEC_EACH (other, &d->on_their_way)
        if (other->part == place.part && other->frame == place.frame)
            return other;
    return NULL;
}

static void claim_frame(demand *d, frame_place_in_chain place)
{
    pthread_mutex_lock(&d->lock);
    while (find_on_its_way(d, place))
        pthread_cond_wait(&d->changed, &d->lock);
    VEC_PUSH(&d->on_their_way, place);
    pthread_mutex_unlock(&d->lock);
}

static void release_frame(demand *d, frame_place_in_chain place)
{
    pthread_mutex_lock(&d->lock);
    frame_place_in_chain *claimed = find_on_its_way(d, place);
    *claimed = d->on_their_way.items[--d->on_their_way.count];
    pthread_cond_broadcast(&d->changed);
    pthread_mutex_unlock(&d->lock);
}

static err *find(const demand *d, size_t file, found_file *out)
{
    const fill_entry *entry = &d->map->entries[file];
    return file_finder_find(d->supplier->finder, fill_map_name(d->map, file), entry->size, entry->part, out);
}

static void choose(page_choice *choice, const chain_file *file)
{
    for (size_t layer = 0; layer < file->layers.count; layer++)
        if (file->layers.items[layer].part == choice->part)
            page_choice_add(choice, file, layer);
}

/* A neighbour that cannot be found is left for its own request, which will say why. */
static void choose_neighbours(const demand *d, size_t wanted, page_choice *choice, size_t frame)
{
    size_t file;
    for (index_extent extent = {0}; index_next_extent(&choice->part->index, frame, &extent);) {
        AUTO_FOUND_FILE found_file found = {0};
        if (fill_map_find(d->map, extent.entry->path, &file) && file != wanted &&
            fill_file_next_missing(d->map, file, &(uint64_t){0}, UINT64_MAX) &&
            err_succeeded(find(d, file, &found)))
            choose(choice, &found.file);
    }
}

static err *fetch_frame(demand *d, size_t file, const chain_file *found, const chain_part *part, size_t frame)
{
    AUTO_FREE uint8_t *packed = NULL, *bytes = NULL;
    TRY(chain_part_download(part, frame, frame + 1, &packed));
    bytes = mem_alloc(part->index.frames.items[frame].size);
    TRY(chain_part_unpack(part, frame, packed, bytes));
    page_choice choice = page_choice_new(part);
    choose(&choice, found);
    err *e = supplier_write(d->supplier, &choice, frame, bytes);
    /* Whoever asked is no longer waiting. */
    choose_neighbours(d, file, &choice, frame);
    if (!e && supplier_lacks(d->supplier, &choice, frame))
        err_free(supplier_write(d->supplier, &choice, frame, bytes));
    page_choice_free(&choice);
    return e;
}

static bool is_missing(const demand *d, size_t file, uint64_t page)
{
    return fill_file_next_missing(d->map, file, &(uint64_t){page}, page + 1);
}

static err *fetch_page(demand *d, size_t file, const chain_file *found, uint64_t page)
{
    page_origin origin = found->origins[page];
    const chain_layer *layer = &found->layers.items[origin.layer];
    size_t frame =
        index_find_frame(&layer->part->index, layer->entry->offset + (uint64_t)origin.slot * FILL_PAGE);
    frame_place_in_chain place = {layer->part->summary, frame};
    claim_frame(d, place);
    err *e = is_missing(d, file, page) ? fetch_frame(d, file, found, layer->part, frame) : NULL;
    release_frame(d, place);
    return chain_part_blame(layer->part, frame, e);
}

err *demand_fetch(demand *d, size_t file, uint64_t first, uint64_t end)
{
    AUTO_FOUND_FILE found_file found = {0};
    if (!fill_file_next_missing(d->map, file, &first, end))
        return NULL;
    TRY(supplier_open(d->supplier));
    TRY(find(d, file, &found));
    for (uint64_t page = first; fill_file_next_missing(d->map, file, &page, end); page++)
        TRY(fetch_page(d, file, &found.file, page));
    return NULL;
}

static void read_ahead(demand *d, fill_request request)
{
    pthread_mutex_lock(&d->lock);
    scan *s = &d->scans[request.file % COUNT_OF(d->scans)];
    bool repeats = s->file == request.file && s->ahead > 0 && request.page == s->asked;
    bool goes_on = s->file == request.file && request.page > s->asked && request.page <= s->ahead;
    uint64_t from = goes_on ? MAX(s->ahead, request.page + PAGES_PER_FRAME) : request.page + PAGES_PER_FRAME;
    unsigned frames = goes_on ? CLAMP(2 * s->frames, 1, MOST_FRAMES_AHEAD) : 0;
    uint64_t until = MAX(from, request.page + (frames + 1) * PAGES_PER_FRAME);
    if (!repeats)
        *s = (scan){request.file, request.page, until, frames};
    pthread_mutex_unlock(&d->lock);
    for (; from < MIN(until, fill_file_pages(d->map, request.file)); from += PAGES_PER_FRAME)
        fill_queue_post(&d->map->live->expected, (fill_request){request.file, from});
}

static bool take(demand *d, fill_queue *queue, fill_request *request)
{
    return fill_queue_take(queue, IDLE_MILLIS, request) && request->file < d->map->header->file_count;
}

static err *serve_needed(void *argument)
{
    demand *d = argument;
    throttle_make_thread_urgent();
    for (fill_request request; !cancel_requested();) {
        if (!take(d, &d->map->live->needed, &request))
            continue;
        read_ahead(d, request);
        if (supplier_report(d->supplier, demand_fetch(d, request.file, request.page, request.page + 1)))
            fill_refuse(d->map, request);
    }
    return NULL;
}

/* A failure is reported only if the page is then really asked for. */
static err *serve_expected(void *argument)
{
    demand *d = argument;
    throttle_make_thread_urgent();
    for (fill_request request; !cancel_requested();)
        if (take(d, &d->map->live->expected, &request))
            err_free(demand_fetch(d, request.file, request.page,
                                  (request.page / PAGES_PER_FRAME + 1) * PAGES_PER_FRAME));
    return NULL;
}

demand *demand_start(supplier *s, task_group *group, size_t memory)
{
    unsigned per_queue = (unsigned)CLAMP(memory / MEMORY_PER_THREAD / 2, 1, MOST_THREADS_PER_QUEUE);
    demand *d = NEW(demand);
    *d = (demand){s, &s->directory->map, pool_new(2 * per_queue, 0), PTHREAD_MUTEX_INITIALIZER,
                  PTHREAD_COND_INITIALIZER};
    for (unsigned i = 0; i < 2 * per_queue; i++)
        pool_submit(d->threads, group, i < per_queue ? serve_needed : serve_expected, d);
    return d;
}

void demand_wake(demand *d)
{
    fill_queue_wake_all(&d->map->live->needed);
    fill_queue_wake_all(&d->map->live->expected);
}

void demand_free(demand *d)
{
    pool_free(d->threads);
    VEC_FREE(&d->on_their_way);
    free(d);
}
