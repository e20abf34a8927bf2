#include "base/timer.h"

#include "base/clock.h"

static void *repeat(void *argument)
{
    timer *t = argument;
    pthread_mutex_lock(&t->lock);
    for (double due = clock_elapsed() + t->period; !t->stopping;) {
        if (clock_elapsed() < due) {
            wait_briefly(&t->changed, &t->lock, due - clock_elapsed());
            continue;
        }
        pthread_mutex_unlock(&t->lock);
        if (t->group)
            group_run(t->group, t->run, t->argument);
        else
            err_free(t->run(t->argument));
        pthread_mutex_lock(&t->lock);
        due = clock_elapsed() + t->period;
    }
    pthread_mutex_unlock(&t->lock);
    return NULL;
}

void timer_start(timer *t, task_group *group, double period, task_function run, void *argument)
{
    *t = (timer){.group = group,
                 .period = period,
                 .run = run,
                 .argument = argument,
                 .lock = PTHREAD_MUTEX_INITIALIZER,
                 .changed = PTHREAD_COND_INITIALIZER};
    t->started = pthread_create(&t->thread, NULL, repeat, t) == 0;
    if (!t->started && group)
        group_fail(group, err_new(ERR_SYSTEM, "cannot start a thread"));
}

void timer_stop(timer *t)
{
    if (!t->started)
        return;
    pthread_mutex_lock(&t->lock);
    t->stopping = true;
    pthread_cond_signal(&t->changed);
    pthread_mutex_unlock(&t->lock);
    pthread_join(t->thread, NULL);
    t->started = false;
}
