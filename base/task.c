#include "base/task.h"

#include <linux/futex.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/mem.h"

static atomic_int caught_signal;
static _Thread_local task_group *current_group;
static _Thread_local double shielded_until;

void group_begin(task_group *group)
{
    *group = (task_group){
        .parent = current_group, .lock = PTHREAD_MUTEX_INITIALIZER, .changed = PTHREAD_COND_INITIALIZER};
    current_group = group;
}

void group_fail(task_group *group, err *e)
{
    if (!e)
        return;
    pthread_mutex_lock(&group->lock);
    /* A cancellation is caused by some other failure, so that one is reported instead. */
    if (err_is(group->failure, ERR_CANCELLED))
        group->failure = err_first(e, group->failure);
    else
        group->failure = err_first(group->failure, e);
    group->failed = true;
    pthread_mutex_unlock(&group->lock);
}

static void wait_until_idle(task_group *group)
{
    pthread_mutex_lock(&group->lock);
    while (group->pending > 0)
        pthread_cond_wait(&group->changed, &group->lock);
    pthread_mutex_unlock(&group->lock);
}

err *group_wait(task_group *group)
{
    wait_until_idle(group);
    return group->failed ? err_new(ERR_CANCELLED, "stopped") : NULL;
}

err *group_end(task_group *group, err *outcome)
{
    group_fail(group, outcome);
    wait_until_idle(group);
    current_group = group->parent;
    pthread_mutex_destroy(&group->lock);
    pthread_cond_destroy(&group->changed);
    return group->failure;
}

static void count_pending(task_group *group, int change)
{
    pthread_mutex_lock(&group->lock);
    group->pending += (size_t)change;
    if (group->pending == 0)
        pthread_cond_broadcast(&group->changed);
    pthread_mutex_unlock(&group->lock);
}

typedef struct task {
    struct task *next;
    task_group *group;
    task_function run;
    void *argument;
} task;

struct pool {
    unsigned thread_limit;
    size_t backlog;
    pthread_mutex_t lock; /* guards all below */
    pthread_cond_t has_work, has_room;
    VEC(pthread_t) threads;
    task *first, *last;
    size_t queued, idle;
    bool closing;
};

pool *pool_new(unsigned threads, size_t backlog)
{
    pool *p = NEW(pool);
    *p = (pool){.thread_limit = MAX(threads, 1),
                .backlog = backlog,
                .lock = PTHREAD_MUTEX_INITIALIZER,
                .has_work = PTHREAD_COND_INITIALIZER,
                .has_room = PTHREAD_COND_INITIALIZER};
    return p;
}

static task *next_task(pool *p)
{
    pthread_mutex_lock(&p->lock);
    p->idle++;
    while (!p->first && !p->closing)
        pthread_cond_wait(&p->has_work, &p->lock);
    p->idle--;
    task *next = p->first;
    if (next) {
        p->first = next->next;
        p->queued--;
        pthread_cond_signal(&p->has_room);
    }
    pthread_mutex_unlock(&p->lock);
    return next;
}

void group_run(task_group *group, task_function run, void *argument)
{
    task_group *before = current_group;
    current_group = group;
    group_fail(group, run(argument));
    current_group = before;
}

static void *work(void *owner)
{
    for (task *next; (next = next_task(owner)); free(next)) {
        group_run(next->group, next->run, next->argument);
        count_pending(next->group, -1);
    }
    return NULL;
}

static void add_thread(pool *p)
{
    pthread_t thread;
    int code = pthread_create(&thread, NULL, work, p);
    if (code == 0) {
        VEC_PUSH(&p->threads, thread);
    } else if (p->threads.count == 0) {
        fprintf(stderr, "ERROR: cannot start a thread, for lack of memory or under `ulimit -u`: %s\n",
                strerror(code));
        mem_exhausted();
    }
}

void pool_submit(pool *p, task_group *group, task_function run, void *argument)
{
    task *added = NEW(task);
    *added = (task){.group = group, .run = run, .argument = argument};
    count_pending(group, 1);

    pthread_mutex_lock(&p->lock);
    while (p->backlog > 0 && p->queued >= p->backlog)
        pthread_cond_wait(&p->has_room, &p->lock);
    *(p->first ? &p->last->next : &p->first) = added;
    p->last = added;
    if (++p->queued > p->idle && p->threads.count < p->thread_limit)
        add_thread(p);
    pthread_cond_signal(&p->has_work);
    pthread_mutex_unlock(&p->lock);
}

void pool_free(pool *p)
{
    if (!p)
        return;
    pthread_mutex_lock(&p->lock);
    p->closing = true;
    pthread_cond_broadcast(&p->has_work);
    pthread_mutex_unlock(&p->lock);
    VEC_EACH (thread, &p->threads)
        pthread_join(*thread, NULL);
    VEC_FREE(&p->threads);
    free(p);
}

typedef struct {
    err *(*run)(void *context, size_t index, void *items);
    void *context, *items;
    size_t count;
    atomic_size_t next;
    double shielded_until;
} shared_loop;

static err *run_share(void *argument)
{
    shared_loop *loop = argument;
    shielded_until = loop->shielded_until;
    for (size_t index; (index = loop->next++) < loop->count;) {
        TRY(cancel_check());
        TRY(loop->run(loop->context, index, loop->items));
    }
    return NULL;
}

err *run_for_each(unsigned threads, void *items, size_t count,
                  err *(*run)(void *context, size_t index, void *items), void *context)
{
    shared_loop loop = {run, context, items, count, 0, shielded_until};
    task_group group;
    pool *p = pool_new(threads, 0);
    group_begin(&group);
    for (size_t i = 0; i < MIN(threads, count); i++)
        pool_submit(p, &group, run_share, &loop);
    err *e = group_end(&group, NULL);
    pool_free(p);
    return e;
}

static err *run_step(void *argument, size_t index, void *steps)
{
    return ((const task_function *)steps)[index](argument);
}

err *run_together(void *argument, const task_function *steps)
{
    unsigned count = 0;
    while (steps[count])
        count++;
    return run_for_each(count, (void *)steps, count, run_step, argument);
}

void latch_open(latch *l)
{
    l->is_open = 1;
    syscall(SYS_futex, &l->is_open, FUTEX_WAKE_PRIVATE, 1, NULL, NULL, 0);
}

void latch_wait(latch *l)
{
    while (!l->is_open)
        syscall(SYS_futex, &l->is_open, FUTEX_WAIT_PRIVATE, 0, NULL, NULL, 0);
}

static void note_signal(int number)
{
    if (atomic_exchange(&caught_signal, number) != 0)
        _exit(128 + number);
}

void cancel_on_signals(void)
{
    static const int stopping[] = {SIGINT, SIGTERM, SIGHUP};
    struct sigaction action = {.sa_handler = note_signal, .sa_flags = SA_RESTART}, before;
    for (size_t i = 0; i < COUNT_OF(stopping); i++) {
        bool under_nohup =
            stopping[i] == SIGHUP && sigaction(SIGHUP, NULL, &before) == 0 && before.sa_handler == SIG_IGN;
        if (!under_nohup)
            sigaction(stopping[i], &action, NULL);
    }
}

int cancel_signal(void)
{
    return caught_signal;
}

bool cancel_requested(void)
{
    if (shielded_until > 0)
        return clock_elapsed() > shielded_until;
    for (task_group *group = current_group; group; group = group->parent)
        if (group->failed)
            return true;
    return caught_signal != 0;
}

err *cancel_check(void)
{
    if (!cancel_requested())
        return NULL;
    return err_new(ERR_CANCELLED, "%s", caught_signal ? "interrupted" : "stopped");
}

err *cancel_sleep(double seconds)
{
    double until = clock_elapsed() + seconds;
    while (seconds > 0 && !cancel_requested()) {
        usleep((useconds_t)(MIN(seconds, 0.02) * 1e6));
        seconds = until - clock_elapsed();
    }
    return cancel_check();
}

err *run_shielded(double seconds, task_function run, void *argument)
{
    double before = shielded_until;
    if (before == 0)
        shielded_until = clock_elapsed() + seconds;
    err *e = run(argument);
    shielded_until = before;
    return e;
}

void wait_briefly(pthread_cond_t *changed, pthread_mutex_t *lock, double seconds)
{
    int64_t until = (int64_t)((clock_elapsed() + MAX(seconds, 0)) * 1e6);
    struct timespec deadline = {until / MICROS_PER_SECOND, until % MICROS_PER_SECOND * 1000};
    pthread_cond_clockwait(changed, lock, CLOCK_MONOTONIC, &deadline);
}
