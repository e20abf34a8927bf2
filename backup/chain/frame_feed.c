#include "backup/chain/frame_feed.h"

#include "base/direct.h"

#define LARGEST_RANGE (8 * MIB)
/* The kernel serialises writes to one file, so ranges are taken from several parts in turn. */
#define MOST_PARTS_AT_ONCE 64
#define FIRST_RANGE MIB
/* Every part gets at least this fraction of the turns that the longest one gets. */
#define SMALLEST_SHARE 0.25

typedef struct {
    frame_feed *feed;
    frame_order order;
    size_t next_frame; /* to request */
    uint64_t left;     /* bytes to request */
    double turns;      /* grows each round; at 1, its next range is requested */
    atomic_size_t holders;
    _Atomic(err *) failure;
} part_job;

struct frame_feed {
    engine *engine;
    task_group *group;
    budget *window; /* for ranges in memory */
    size_t range_size;
    uint64_t requested;
    VEC(part_job *) active;
};

/* Consecutive frames that one request fetches. */
typedef struct {
    part_job *job;
    size_t first, end, length;
    uint8_t *bytes;
    atomic_size_t next, unfinished;
} range;

static void job_fail(part_job *job, err *e)
{
    err *none = NULL;
    if (e && !atomic_compare_exchange_strong(&job->failure, &none, e))
        err_free(e);
}

static void job_release(part_job *job)
{
    if (--job->holders > 0)
        return;
    group_fail(job->feed->group, job->order.end(job->order.context, job->failure));
    chain_part_release(job->order.part);
    free(job->order.needed);
    free(job);
}

static void range_free(range *r)
{
    free(r->bytes);
    budget_return(r->job->feed->window, chain_download_memory(r->length));
    job_release(r->job);
    free(r);
}

static err *deliver_frame(const range *r, size_t number)
{
    const frame_order *order = &r->job->order;
    const index_frame *frames = order->part->index.frames.items, *frame = &frames[number];
    TRY(cancel_check());
    AUTO_FREE void *allocation = NULL;
    uint8_t *bytes = direct_buffer(frame->size, &allocation);
    const uint8_t *packed = r->bytes + (frame->stored_offset - frames[r->first].stored_offset);
    err *e = chain_part_unpack(order->part, number, packed, bytes);
    return chain_part_blame(order->part, number, e ? e : order->take(order->context, number, bytes));
}

static err *frame_task(void *task)
{
    range *r = task;
    size_t number = r->next++;
    if (!r->job->failure)
        job_fail(r->job, deliver_frame(r, number));
    if (--r->unfinished == 0)
        range_free(r);
    return NULL;
}

static err *download_task(void *task)
{
    range *r = task;
    frame_feed *feed = r->job->feed;
    job_fail(r->job, cancel_check());
    if (!r->job->failure)
        job_fail(r->job, chain_part_download(r->job->order.part, r->first, r->end, &r->bytes));
    if (r->job->failure) {
        range_free(r);
        return NULL;
    }
    for (size_t count = r->end - r->first; count > 0; count--)
        pool_submit(feed->engine->cpu, feed->group, frame_task, r);
    return NULL;
}

/* False if the part has no range left to request. */
static bool request_range(part_job *job)
{
    frame_feed *feed = job->feed;
    const part_index *index = &job->order.part->index;
    const bool *needed = job->order.needed;
    size_t first = job->next_frame, length = 0;
    while (first < index->frames.count && !needed[first])
        first++;
    /* Ranges start small, so that the cores have work early. */
    size_t wanted =
        MIN(feed->range_size, FIRST_RANGE + feed->requested / feed->engine->size.download_connections / 2);
    size_t end = first;
    for (; end < index->frames.count && needed[end]; end++) {
        size_t longer = length + index->frames.items[end].stored_size;
        if (length > 0 && longer > wanted)
            break;
        length = longer;
    }
    job->next_frame = end;
    if (length == 0 || job->failure)
        return false;
    err *e = cancel_check();
    if (e || (e = budget_take(feed->window, chain_download_memory(length)))) {
        job_fail(job, e);
        return false;
    }
    range *r = NEW(range);
    *r = (range){job, first, end, length, NULL, first, end - first};
    job->holders++;
    job->left -= length;
    feed->requested += length;
    pool_submit(feed->engine->downloads, feed->group, download_task, r);
    return job->left > 0;
}

/* Each part gets turns in proportion to its remaining bytes, so that all finish at about the same time. */
static void request_round(frame_feed *feed)
{
    uint64_t longest = 1;
    VEC_EACH (job, &feed->active)
        longest = MAX(longest, (*job)->left);
    size_t kept = 0;
    VEC_EACH (slot, &feed->active) {
        part_job *job = *slot;
        bool is_due = job->turns >= 1;
        job->turns += MAX((double)job->left / (double)longest, SMALLEST_SHARE) - is_due;
        if (!is_due || request_range(job))
            feed->active.items[kept++] = job;
        else
            job_release(job);
    }
    feed->active.count = kept;
}

err *frame_feed_new(engine *e, task_group *group, uint64_t stored, frame_feed **out)
{
    /* Each connection gets several ranges, so that all end together; half as many again wait for CPU. */
    size_t connections = e->size.download_connections;
    size_t available = e->size.memory - e->size.jobs * MAX_FRAME_SIZE - engine_share(e, SHARE_INDEXES);
    size_t range_size = CLAMP(MIN(stored / 8, 2 * available / 3) / connections, MIB / 2, LARGEST_RANGE);
    range_size -= range_size > MIB ? range_size % MIB : 0;
    size_t window = MIN(available, MAX(3 * connections * range_size / 2, 8 * MAX_FRAME_SIZE));
    TRY(budget_reserve(e->memory, window));
    *out = NEW(frame_feed);
    **out = (frame_feed){e, group, budget_new(window), range_size};
    return NULL;
}

err *frame_feed_add(frame_feed *feed, frame_order order)
{
    part_job *job = NEW(part_job);
    *job = (part_job){feed, order, .turns = 1, .holders = 1};
    for (size_t i = 0; i < order.part->index.frames.count; i++)
        job->left += order.needed[i] ? order.part->index.frames.items[i].stored_size : 0;
    chain_part_hold(order.part);
    VEC_PUSH(&feed->active, job);
    do
        request_round(feed);
    while (feed->active.count >= CLAMP(feed->engine->size.jobs, 2, MOST_PARTS_AT_ONCE));
    return cancel_check();
}

err *frame_feed_flush(frame_feed *feed)
{
    while (feed->active.count > 0)
        request_round(feed);
    return cancel_check();
}

uint64_t frame_feed_free(frame_feed *feed)
{
    if (!feed)
        return 0;
    uint64_t requested = feed->requested;
    budget_release(feed->engine->memory, budget_total(feed->window));
    budget_free(feed->window);
    VEC_FREE(&feed->active);
    free(feed);
    return requested;
}
