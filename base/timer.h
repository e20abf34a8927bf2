/* Work that repeats in the background for as long as a job runs. */
#pragma once

#include "base/task.h"

typedef struct {
    task_group *group;
    double period;
    task_function run;
    void *argument;
    pthread_t thread;
    bool started;
    pthread_mutex_t lock;
    pthread_cond_t changed;
    bool stopping; /* under `lock` */
} timer;

/* Calls `run` every `period` seconds on another thread. Its errors fail `group`, unless that is NULL. */
void timer_start(timer *t, task_group *group, double period, task_function run, void *argument);
/* Lets a call that is under way finish. Accepts a timer that is all zeros. */
void timer_stop(timer *t);
