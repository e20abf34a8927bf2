#include "base/throttle.h"

#include "base/clock.h"
#include "base/task.h"

/* At most this much idle time counts as credit, so that no burst follows a pause. */
#define CREDIT_SECONDS 0.1

err *throttle_pay(throttle *t, size_t bytes)
{
    if (t->bytes_per_second == 0)
        return NULL;
    double now = clock_elapsed();
    pthread_mutex_lock(&t->lock);
    t->paid_until = MAX(t->paid_until, now - CREDIT_SECONDS) + (double)bytes / (double)t->bytes_per_second;
    double wait = t->paid_until - now;
    pthread_mutex_unlock(&t->lock);
    return cancel_sleep(wait);
}
