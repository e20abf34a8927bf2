/*
 * Works ahead of the hooks, which PostgreSQL runs for one segment at a time.
 *
 * Each job pushes or fetches one segment. When a hook asks for one, we also start its followers: the next
 * segments that are ready to be archived, or that recovery will want. A later hook then claims its job, often
 * finished already. The rules:
 *
 * - Followers start only once the requested job has succeeded, or was itself started ahead. See
 *   `work_ahead_request`.
 * - If the requested segment was in the archive already, another writer such as a receiver is at work. Its
 *   followers then only compare (PUSH_CONFIRM), and upload nothing.
 * - A result serves one request, and a failure is never reused.
 * - Jobs that fall outside the window after the latest request are dropped.
 */
#include "wal/worker/work_ahead.h"

#include <sys/stat.h>
#include <unistd.h>

#include "archive/policy.h"
#include "archive/united.h"
#include "base/file.h"
#include "base/log.h"
#include "base/staged.h"
#include "base/text.h"
#include "postgres/pg_wal.h"
#include "wal/objects/push.h"
#include "wal/objects/stamp.h"
#include "wal/timeline/timelines.h"

#define PREFETCH_SEGMENTS 16
#define PREFETCH_BYTES (256 * MIB)
/* Bounds how stale a success can be, and how often a standby at the head asks for what is not there yet. */
#define SUCCESS_KEPT_SECONDS 120
#define FAILURE_KEPT_SECONDS 5
/*
 * The time that a mark still gets once the worker is stopping, as it does right after a server's last
 * segments.
 */
#define MARKING_SECONDS 3

struct worker_job {
    work_ahead *owner;
    worker_task task;
    label name;
    char *wal_directory;
    push_mode mode;
    push_mode follower_mode; /* PUSH_CONFIRM if another writer stored this one; under the lock */

    /* Under the lock of `owner`. A job is freed once it is finished, unclaimed, and unwanted or expired. */
    worker_reply reply;
    push_outcome pushed;
    int segment_fd;
    bool may_start_followers; /* it succeeded, and followers would be of use */
    double expires;
    bool started;
    bool wanted;  /* a later request may claim it */
    bool claimed; /* a hook is waiting for it */
};

struct work_ahead {
    archive *united; /* for reading; NULL if the archive has no mirrors */
    archive *archive;
    const worker_config *config;
    task_group *group;
    /* Two pools, so that a job which a hook waits for never queues behind followers that have stalled. */
    pool *asked, *followers;

    pthread_mutex_t lock; /* guards all below */
    pthread_cond_t finished;
    VEC(worker_job *) jobs;
    uint32_t segment_size; /* 0 until a job has found out */
};

work_ahead *work_ahead_new(archive *a, const worker_config *config, task_group *group)
{
    work_ahead *work = NEW(work_ahead);
    *work = (work_ahead){.archive = a,
                         .united = archive_unite_known(a),
                         .config = config,
                         .group = group,
                         .asked = pool_new(WORKER_HOOKS_AT_ONCE, 0),
                         .followers = pool_new(UPLOAD_AHEAD_WINDOW, 0),
                         .lock = PTHREAD_MUTEX_INITIALIZER,
                         .finished = PTHREAD_COND_INITIALIZER};
    return work;
}

static void job_free(worker_job *job)
{
    file_close(&job->segment_fd);
    free(job->wal_directory);
    free(job);
}

void work_ahead_free(work_ahead *work)
{
    pool_free(work->asked);
    pool_free(work->followers);
    VEC_EACH (job, &work->jobs)
        job_free(*job);
    VEC_FREE(&work->jobs);
    archive_close(work->united);
    free(work);
}

/*
 * Outside the data directory, but if possible on pg_wal's file system, so that a hook can link it into place.
 */
static err *open_cache_file(const worker_job *job, staged_file *file)
{
    const worker_config *config = job->owner->config;
    if (config->prefetch_directory) {
        TRY(dir_create_all(config->prefetch_directory));
        return staged_open(config->prefetch_directory, file);
    }
    AUTO_FREE char *data_directory = path_parent(job->wal_directory);
    AUTO_FREE char *directory = path_parent(data_directory);
    struct stat wal, beside;
    if (stat(job->wal_directory, &wal) != 0 || stat(directory, &beside) != 0 || wal.st_dev != beside.st_dev ||
        access(directory, W_OK) != 0) {
        str_replace(&directory, NULL);
        TRY(worker_private_directory(config, &directory));
    }
    return staged_open(directory, file);
}

/* The file has no name, so nobody can replace it, and nothing is left behind when the worker dies. */
static err *prefetch(const worker_job *job, int *segment_fd)
{
    staged_file file;
    TRY(open_cache_file(job, &file));
    int fd = file.fd;
    file.fd = -1;
    staged_close(&file);
    err *e = wal_object_read(job->owner->united ? job->owner->united : job->owner->archive, job->name.text,
                             file_writer_sink(&(file_writer){.fd = fd, .name = job->name.text}));
    if (e)
        file_close(&fd);
    *segment_fd = fd;
    return e;
}

/* Comparing is enough only where an object that can be read is already durable. */
static bool can_confirm(const work_ahead *work)
{
    return store_abilities_of(archive_store(work->archive))->shows_only_durable;
}

static err *run_job(void *task)
{
    worker_job *job = task;
    work_ahead *work = job->owner;
    pthread_mutex_lock(&work->lock);
    bool needed = job->wanted || job->claimed;
    job->started = true;
    pthread_mutex_unlock(&work->lock);

    AUTO_FREE char *path = path_join(job->wal_directory, job->name.text);
    push_outcome pushed = {0};
    int segment_fd = -1;
    err *e = needed ? cancel_check() : err_new(ERR_CANCELLED, "no longer needed");
    if (!e)
        e = job->task == WORKER_PUSH ? wal_push(work->archive, path, job->mode, &pushed)
                                     : prefetch(job, &segment_fd);

    pthread_mutex_lock(&work->lock);
    job->reply = (worker_reply){e ? WORKER_FAILED : WORKER_DONE, pushed.content};
    job->pushed = e ? (push_outcome){0} : pushed;
    job->may_start_followers = !e && (job->task == WORKER_FETCH || pushed.created || can_confirm(work));
    if (!e && job->task == WORKER_PUSH)
        job->follower_mode = pushed.created ? PUSH_AHEAD : PUSH_CONFIRM;
    job->segment_fd = segment_fd;
    job->expires = clock_elapsed() + (e ? FAILURE_KEPT_SECONDS : SUCCESS_KEPT_SECONDS);
    pthread_cond_broadcast(&work->finished);
    pthread_mutex_unlock(&work->lock);
    log_and_free(err_is(e, ERR_NOT_FOUND) || err_is(e, ERR_CANCELLED) ? LOG_DEBUG : LOG_WARNING, e);
    return NULL;
}

static bool serves_same_hook(const worker_job *job, worker_task task, const char *wal_directory)
{
    return job->task == task && text_equal(job->wal_directory, wal_directory);
}

/* The functions from here to `start_followers` need the lock. */

static worker_job *find_job(const work_ahead *work, worker_task task, const char *wal_directory,
                            const char *name)
{
    VEC_EACH (job, &work->jobs)
        if ((*job)->wanted && serves_same_hook(*job, task, wal_directory) &&
            text_equal((*job)->name.text, name))
            return *job;
    return NULL;
}

static worker_job *start_job(work_ahead *work, worker_task task, const char *wal_directory, label name,
                             push_mode mode)
{
    worker_job *job = NEW(worker_job);
    *job = (worker_job){.owner = work,
                        .task = task,
                        .name = name,
                        .wal_directory = str_copy(wal_directory),
                        .mode = mode,
                        .follower_mode = mode == PUSH_CONFIRM ? PUSH_CONFIRM : PUSH_AHEAD,
                        .segment_fd = -1,
                        .wanted = true};
    VEC_PUSH(&work->jobs, job);
    pool_submit(mode == PUSH_OFFERED ? work->asked : work->followers, work->group, run_job, job);
    return job;
}

static void free_finished_jobs(work_ahead *work)
{
    size_t kept = 0;
    VEC_EACH (slot, &work->jobs) {
        worker_job *job = *slot;
        if (job->reply.status != WORKER_BUSY && !job->claimed &&
            (!job->wanted || clock_elapsed() > job->expires))
            job_free(job);
        else
            work->jobs.items[kept++] = job;
    }
    work->jobs.count = kept;
}

static size_t window_of(const work_ahead *work, worker_task task)
{
    const engine_config *size = &archive_engine(work->archive)->size;
    if (task == WORKER_PUSH)
        return MIN(UPLOAD_AHEAD_WINDOW, size->upload_connections);
    return 1 +
           CLAMP(PREFETCH_BYTES / work->segment_size, 1, MIN(PREFETCH_SEGMENTS, size->download_connections));
}

static void start_followers(work_ahead *work, const worker_job *asked)
{
    wal_name name;
    uint32_t size = work->segment_size;
    if (size == 0 || !wal_name_parse(asked->name.text, &name) || wal_name_start(&name, size) == LSN_NEVER)
        return;
    AUTO_STRINGS strings window = {0};
    for (size_t i = 1; i < window_of(work, asked->task); i++) {
        label next = segment_name(name.timeline, wal_name_start(&name, size) + i * size, size);
        AUTO_FREE char *path = path_join(asked->wal_directory, next.text);
        if (asked->task == WORKER_PUSH && !wal_file_is_ready(path))
            break;
        strings_add(&window, str_copy(next.text));
        if (!find_job(work, asked->task, asked->wal_directory, next.text))
            start_job(work, asked->task, asked->wal_directory, next, asked->follower_mode);
    }
    VEC_EACH (job, &work->jobs)
        if (serves_same_hook(*job, asked->task, asked->wal_directory) &&
            !strings_contain(&window, (*job)->name.text))
            (*job)->wanted = false;
    free_finished_jobs(work);
}

worker_job *work_ahead_request(work_ahead *work, const worker_request *request)
{
    AUTO_FREE char *path = path_join(request->wal_directory, request->name.text);
    struct stat offered;
    pthread_mutex_lock(&work->lock);
    if (request->task == WORKER_PUSH && stat(path, &offered) == 0 && segment_size_is_valid(offered.st_size))
        work->segment_size = (uint32_t)offered.st_size;

    worker_job *job = find_job(work, request->task, request->wal_directory, request->name.text);
    bool expected = job && job->started && job->reply.status != WORKER_FAILED;
    if (job)
        job->wanted = false;
    if (!expected)
        job = start_job(work, request->task, request->wal_directory, request->name, PUSH_OFFERED);
    job->wanted = false;
    job->claimed = true;
    /*
     * If we did not foresee this request, its followers wait until it has succeeded. A fetch may well be past
     * the archive's end. A push may come from a second server on the timeline, whose later segments would
     * take the names that the rightful server is about to need.
     */
    if (expected && job->reply.status == WORKER_BUSY)
        start_followers(work, job);
    pthread_mutex_unlock(&work->lock);
    return job;
}

void work_ahead_wait(work_ahead *work, worker_job *job, double seconds, worker_reply *reply, int *segment_fd)
{
    double until = clock_elapsed() + seconds;
    pthread_mutex_lock(&work->lock);
    while (job->reply.status == WORKER_BUSY && clock_elapsed() < until)
        wait_briefly(&work->finished, &work->lock, until - clock_elapsed());
    *reply = job->reply;
    *segment_fd = job->segment_fd;
    job->segment_fd = -1;

    struct stat fetched;
    if (*segment_fd >= 0 && fstat(*segment_fd, &fetched) == 0)
        work->segment_size = (uint32_t)fetched.st_size;
    if (job->may_start_followers)
        start_followers(work, job);
    pthread_mutex_unlock(&work->lock);
}

typedef struct {
    char *path;
    push_outcome pushed;
} mark_task;

static err *mark_whole(void *task)
{
    const mark_task *v = task;
    wal_push_mark_whole(v->path, &v->pushed);
    return NULL;
}

static err *run_mark_task(void *task)
{
    AUTO_FREE mark_task *v = task;
    err *e = run_shielded(MARKING_SECONDS, mark_whole, v);
    free(v->path);
    return e;
}

/*
 * The stamp of a segment that was uploaded ahead says that those before it were in flight. While the backlog
 * lasts, later stamps correct that. After its last segment we store a mark instead, in the background.
 */
static void start_mark_task(work_ahead *work, const worker_job *job)
{
    wal_name name;
    if (!job->pushed.unmarked_start || !wal_name_parse(job->name.text, &name))
        return;
    uint32_t size = job->pushed.segment_size;
    label next = segment_name(name.timeline, job->pushed.unmarked_start + size, size);
    const worker_job *follower = find_job(work, WORKER_PUSH, job->wal_directory, next.text);
    if (follower && follower->mode == PUSH_AHEAD && stamp_fits(archive_form_now(work->archive).codec))
        return;
    mark_task *v = NEW(mark_task);
    *v = (mark_task){path_join(job->wal_directory, job->name.text), job->pushed};
    pool_submit(work->followers, work->group, run_mark_task, v);
}

void work_ahead_release(work_ahead *work, worker_job *job)
{
    pthread_mutex_lock(&work->lock);
    start_mark_task(work, job);
    job->claimed = false;
    free_finished_jobs(work);
    pthread_mutex_unlock(&work->lock);
}

void work_ahead_expire(work_ahead *work)
{
    pthread_mutex_lock(&work->lock);
    free_finished_jobs(work);
    pthread_mutex_unlock(&work->lock);
}
