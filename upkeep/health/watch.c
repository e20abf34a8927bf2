#include "upkeep/health/watch.h"

#include "base/log.h"

/* Each reading lists the whole archive. */
#define SECONDS_BETWEEN_READINGS 60
#define SECONDS_AFTER_FAILURE 10
#define MAX_RETRY_SECONDS 10

struct health_watch {
    archive_config config;
    health_request request;
    pool *thread;
    atomic_bool wanted;
    pthread_mutex_t lock;
    health_reading reading; /* under `lock` */
};

/* An archive of its own takes no connection or buffer from the job that is being watched. */
static err *read_health(const health_watch *watch, archive_health *out)
{
    archive *a = NULL;
    archive_status status = {0};
    TRY(archive_open(&watch->config, &a));
    err *e = health_judge(a, &watch->request, &status, out);
    conditions_free(&out->conditions);
    status_free(&status);
    archive_close(a);
    return e;
}

static err *keep_reading(void *task)
{
    health_watch *watch = task;
    for (;;) {
        archive_health health = {0};
        watch->wanted = false;
        err *e = read_health(watch, &health);
        bool succeeded = !e;
        pthread_mutex_lock(&watch->lock);
        watch->reading = (health_reading){true, succeeded, succeeded ? health : watch->reading.health};
        pthread_mutex_unlock(&watch->lock);
        log_and_free(LOG_WARNING, err_wrap(err_ignore(ERR_CANCELLED, e), "read the archive for the metrics"));
        TRY(cancel_sleep(succeeded ? SECONDS_BETWEEN_READINGS : SECONDS_AFTER_FAILURE));
        while (!watch->wanted)
            TRY(cancel_sleep(1));
    }
}

health_watch *health_watch_start(const archive_config *config, const health_request *request,
                                 task_group *group)
{
    health_watch *watch = NEW(health_watch);
    *watch = (health_watch){*config, *request, pool_new(1, 0), .lock = PTHREAD_MUTEX_INITIALIZER};
    watch->config.store.retry_timeout = MIN(config->store.retry_timeout, MAX_RETRY_SECONDS);
    pool_submit(watch->thread, group, keep_reading, watch);
    return watch;
}

health_reading health_watch_read(health_watch *watch)
{
    watch->wanted = true;
    pthread_mutex_lock(&watch->lock);
    health_reading reading = watch->reading;
    pthread_mutex_unlock(&watch->lock);
    return reading;
}

void health_watch_free(health_watch *watch)
{
    pool_free(watch->thread);
    free(watch);
}
