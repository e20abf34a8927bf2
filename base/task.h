/*
 * Thread pools, groups of tasks that fail together, and cancellation.
 *
 * A thread is cancelled once the process is interrupted or the group it works for has failed. Code that
 * waits or loops polls `cancel_check`, so one failure stops a whole job promptly.
 */
#pragma once

#include <pthread.h>
#include <stdatomic.h>

#include "base/err.h"

typedef struct task_group {
    struct task_group *parent; /* its failure cancels this group too */
    atomic_bool failed;
    pthread_mutex_t lock;
    pthread_cond_t changed;
    size_t pending; /* under `lock` */
    err *failure;   /* under `lock`; the first one */
} task_group;

/* Opens a group, for which the calling thread works until `group_end`. Groups nest. */
void group_begin(task_group *group);
/* Takes over `e`, and cancels the group unless it is NULL. Any thread may call it. */
void group_fail(task_group *group, err *e);
/* Waits for the tasks submitted so far. ERR_CANCELLED if the group has failed; `group_end` has the cause. */
MUST_USE err *group_wait(task_group *group);
/* Adds the caller's own `outcome`, waits for every task, and returns the failure that came first. */
MUST_USE err *group_end(task_group *group, err *outcome);

typedef struct pool pool;
typedef err *(*task_function)(void *argument);

/* Threads start as needed. With `backlog` above 0, submitting blocks while that many tasks wait. */
pool *pool_new(unsigned threads, size_t backlog);
/* Tasks start in order. A task runs even in a cancelled group, so that it can free what it owns. */
void pool_submit(pool *p, task_group *group, task_function run, void *argument);
/* Runs what is queued, then ends the threads. */
void pool_free(pool *p);

/* Runs a task for `group` on this thread. */
void group_run(task_group *group, task_function run, void *argument);
/* Calls `run` for every index below `count`, on up to `threads` threads of its own, as one group. */
MUST_USE err *run_for_each(unsigned threads, void *items, size_t count,
                           err *(*run)(void *context, size_t index, void *items), void *context);
/* Calls each function with `argument`, side by side, as one group. The list ends at its first NULL. */
MUST_USE err *run_together(void *argument, const task_function *steps);
#define RUN_TOGETHER(argument, ...) run_together(argument, (const task_function[]){__VA_ARGS__, NULL})

/* Tells one waiter that one task is done. All zeros is closed. */
typedef struct {
    atomic_int is_open;
} latch;
void latch_open(latch *l);
void latch_wait(latch *l);

/* Makes SIGINT, SIGTERM and SIGHUP cancel every thread. A second signal ends the process at once. */
void cancel_on_signals(void);
/* The signal that interrupted the process, or 0. */
int cancel_signal(void);
bool cancel_requested(void);
/* ERR_CANCELLED if `cancel_requested`. */
MUST_USE err *cancel_check(void);
/* Sleeps, unless cancelled first. */
MUST_USE err *cancel_sleep(double seconds);
/* Runs clean-up on this thread that cancellation cannot stop before `seconds` have passed. */
MUST_USE err *run_shielded(double seconds, task_function run, void *argument);

/* Waits on `changed` for at most `seconds`; like any such wait it may return early. */
void wait_briefly(pthread_cond_t *changed, pthread_mutex_t *lock, double seconds);
