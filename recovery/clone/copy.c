/*
 * Shares a server's files out among connections, whose number changes while they copy.
 *
 * Each connection is a lane with a thread, which takes batches of slices under one lock and fetches them
 * without it. The calling thread steers: it measures the throughput, and pace.c says how many lanes to run. A
 * lane that is no longer wanted retires at its next batch, and the others finish its file.
 */
#include "recovery/clone/copy.h"

#include <sys/stat.h>

#include "base/clock.h"
#include "base/file.h"
#include "base/log.h"
#include "base/machine.h"
#include "postgres/server_files.h"
#include "recovery/clone/pace.h"

/* A connection idles for one round trip after each batch. */
#define BATCH_BYTES (8 * MIB)
#define SHORTEST_MEASUREMENT 0.1
#define LONGEST_MEASUREMENT 3.0
#define LONGEST_WARM_UP 5.0
/* With less than this to go, new connections cost more than they bring. */
#define LAST_SECONDS 1.0

typedef struct copier copier;

/* Each connection keeps to a file of its own while there are any, so that reads and writes are sequential. */
typedef struct {
    copier *owner;
    bool running;
    atomic_bool warm; /* it has copied a batch, so connecting no longer slows it */
    const source_entry *entry;
    output *out; /* NULL once the whole file has been handed out */
    uint64_t next, old_size;
} lane;

struct copier {
    copy_job *job;
    task_group group;
    pool *threads;
    unsigned limit;
    size_t slices_per_batch;

    pthread_mutex_t lock; /* guards all below */
    pthread_cond_t changed;
    lane *lanes;
    unsigned wanted;
    size_t next_entry;
    uint64_t bytes_left;
    bool handed_out;
};

static void begin_file(copier *c, lane *l, const source_entry *entry)
{
    AUTO_FREE char *path = path_join(c->job->root, entry->path);
    struct stat old;
    l->entry = entry;
    l->out = output_new(c->job->outputs, path, entry->size, entry->mode, 0);
    l->next = 0;
    l->old_size = c->job->reuses && lstat(path, &old) == 0 ? (uint64_t)old.st_size : 0;
}

static copy_slice cut_slice(lane *l)
{
    size_t length = MIN(l->entry->size - l->next, RANGE_SIZE);
    copy_slice slice = {l->entry, l->out, l->next, length,
                        MIN(l->old_size - MIN(l->old_size, l->next), length)};
    l->next += length;
    if (l->next < l->entry->size)
        output_hold(l->out);
    else
        l->out = NULL;
    return slice;
}

static lane *longest_lane(const copier *c)
{
    lane *longest = NULL;
    for (lane *l = c->lanes; l < c->lanes + c->limit; l++)
        if (l->out && (!longest || l->entry->size - l->next > longest->entry->size - longest->next))
            longest = l;
    return longest;
}

/* `*from` is the lane to go on with. False once nothing is left. */
static bool next_slice(copier *c, lane *own, lane **from, copy_slice *slice)
{
    const source *files = c->job->files;
    while (!own->out && c->next_entry < files->entries.count) {
        const source_entry *entry = &files->entries.items[c->next_entry++];
        if (entry->is_directory)
            continue;
        if (!remote_reads_by_range(entry)) {
            *slice = (copy_slice){.entry = entry, .length = entry->size};
            return true;
        }
        begin_file(c, own, entry);
    }
    if (!*from || !(*from)->out)
        *from = own->out ? own : longest_lane(c);
    if (*from)
        *slice = cut_slice(*from);
    return *from != NULL;
}

/* Batches shrink towards the end, so that all connections finish together. 0 retires the lane's thread. */
static size_t take_batch(copier *c, lane *own, copy_slice *slices)
{
    size_t count = 0;
    lane *from = NULL;
    pthread_mutex_lock(&c->lock);
    uint64_t share = CLAMP(c->bytes_left / c->wanted / 2, MIB, BATCH_BYTES);
    bool is_wanted = own < c->lanes + c->wanted && !cancel_requested();
    for (uint64_t bytes = 0; is_wanted && bytes < share && count < c->slices_per_batch; count++) {
        c->handed_out = !next_slice(c, own, &from, &slices[count]);
        if (c->handed_out)
            break;
        bytes += slices[count].length;
        c->bytes_left -= slices[count].length;
    }
    own->running = count > 0;
    pthread_cond_signal(&c->changed);
    pthread_mutex_unlock(&c->lock);
    return count;
}

static err *connect_only(session *connection, void *unused)
{
    (void)connection, (void)unused;
    return NULL;
}

static err *run_lane(void *argument)
{
    lane *own = argument;
    copier *c = own->owner;
    AUTO_FREE uint8_t *scratch = mem_alloc(RANGE_SIZE);
    copy_slice slices[BATCH_SLICES];
    TRY(connection_pool_run(c->job->connections, connect_only, NULL));
    for (size_t count; (count = take_batch(c, own, slices)) > 0; own->warm = true)
        TRY(batch_copy(c->job, slices, count, scratch));
    connection_pool_close_idle(c->job->connections);
    return NULL;
}

static void set_connections(copier *c, unsigned wanted)
{
    c->wanted = wanted;
    for (lane *l = c->lanes; l < c->lanes + wanted; l++) {
        if (l->running)
            continue;
        l->owner = c;
        l->running = true;
        l->warm = false;
        pool_submit(c->threads, &c->group, run_lane, l);
    }
}

/* False if there is no more to steer. */
static bool pause_steering(copier *c, double seconds)
{
    double until = clock_elapsed() + seconds;
    while (!c->handed_out && !cancel_requested() && clock_elapsed() < until)
        wait_briefly(&c->changed, &c->lock, MIN(until - clock_elapsed(), 0.05));
    return !c->handed_out && !cancel_requested();
}

static bool is_warm(const copier *c)
{
    for (const lane *l = c->lanes; l < c->lanes + c->limit; l++)
        if (l < c->lanes + c->wanted ? !l->warm : l->running)
            return false;
    return true;
}

/* Measurements lengthen as time passes: a short copy must speed up at once, and a long one can take care. */
static unsigned steer(copier *c, bool fixed)
{
    pace p = pace_new(c->limit);
    unsigned most = fixed ? c->limit : p.connections;
    pthread_mutex_lock(&c->lock);
    set_connections(c, most);
    for (double began = clock_elapsed(); !fixed;) {
        for (double until = clock_elapsed() + LONGEST_WARM_UP; !is_warm(c) && clock_elapsed() < until;)
            if (!pause_steering(c, 0.005))
                break;
        double from = clock_elapsed();
        uint64_t work = c->job->work;
        if (!pause_steering(c, CLAMP((from - began) / 8, SHORTEST_MEASUREMENT, LONGEST_MEASUREMENT)))
            break;
        double rate = (double)(c->job->work - work) / (clock_elapsed() - from);
        log_debug("%u connections copy %s/s", p.connections, format_size((uint64_t)rate).text);
        if ((double)c->bytes_left < rate * LAST_SECONDS)
            continue;
        pace_step(&p, rate);
        set_connections(c, p.connections);
        most = MAX(most, p.connections);
    }
    pthread_mutex_unlock(&c->lock);
    return most;
}

err *copy_files(copy_job *job, bool fixed, clone_totals *totals)
{
    copier c = {.job = job,
                .limit = connection_pool_limit(job->connections),
                .bytes_left = job->files->size,
                .lock = PTHREAD_MUTEX_INITIALIZER,
                .changed = PTHREAD_COND_INITIALIZER};
    c.slices_per_batch = CLAMP(machine_raise_file_limit() / 2 / c.limit, 1, BATCH_SLICES);
    c.lanes = mem_zeroed(c.limit, sizeof(lane));
    c.threads = pool_new(c.limit, 0);
    group_begin(&c.group);
    job->outputs = output_set_new(&c.group);
    job->progress = progress_start("copying", job->files->size);
    totals->connections = steer(&c, fixed);
    pool_free(c.threads);
    group_fail(&c.group, cancel_check());
    for (lane *l = c.lanes; l < c.lanes + c.limit; l++)
        if (l->out)
            output_release(l->out);
    err *e = group_end(&c.group, NULL);
    progress_end(job->progress);
    output_set_free(job->outputs);
    free(c.lanes);

    totals->size = job->files->size;
    totals->transferred = job->transferred;
    VEC_EACH (entry, &job->files->entries)
        totals->files += !entry->is_directory;
    return e;
}
