/*
 * The store's clock, from the Date of its replies. A Date has whole seconds and was written at some moment
 * during the request, so each reply only bounds the offset. Later replies narrow the bounds.
 */
#pragma once

#include <pthread.h>

#include "storage/store.h"

typedef struct {
    pthread_mutex_t lock; /* guards the rest */
    bool is_known;
    instant least, most; /* of the store's clock less ours */
} clock_bounds;

/* `asked` and `answered` are on our clock. A reply that contradicts the bounds shows that a clock was set. */
void clock_bounds_note(clock_bounds *bounds, instant asked, instant date, instant answered);
store_clock clock_bounds_read(clock_bounds *bounds);
