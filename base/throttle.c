#include "base/throttle.h"

#include "base/clock.h"
#include "base/task.h"

/* At most this much idle time counts as credit, so that no burst follows a pause. */
#define CREDIT_SECONDS 0.1

static _Thread_local bool is_urgent;

void throttle_make_thread_urgent(void)
{
    is_urgent = true;
}

err *throttle_pay(throttle *t, size_t bytes)
{
    if (t->bytes_per_second == 0)
        return NULL;
    double now = clock_elapsed(), cost = (double)bytes / (double)t->bytes_per_second;
    pthread_mutex_lock(&t->lock);
    t->paid_until = MAX(t->paid_until, now - CREDIT_SECONDS) + cost;
    if (is_urgent)
        t->urgent_until = MAX(t->urgent_until, now - CREDIT_SECONDS) + cost;
    double wait = (is_urgent ? t->urgent_until : t->paid_until) - now;
    pthread_mutex_unlock(&t->lock);
    return cancel_sleep(wait);
}
