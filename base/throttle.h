/* Holds the bytes that any number of threads move to a rate. */
#pragma once

#include <pthread.h>

#include "base/err.h"

typedef struct {
    uint64_t bytes_per_second; /* 0 is no limit */
    pthread_mutex_t lock;
    double paid_until, urgent_until; /* under `lock` */
} throttle;
#define THROTTLE(rate) ((throttle){.bytes_per_second = (rate), .lock = PTHREAD_MUTEX_INITIALIZER})

/* Sleeps until these bytes, and all before them, are within the rate. */
MUST_USE err *throttle_pay(throttle *t, size_t bytes);
/* From now on this thread waits only behind others that have said so. The rest make up for its bytes. */
void throttle_make_thread_urgent(void);
