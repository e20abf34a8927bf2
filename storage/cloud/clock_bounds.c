#include "storage/cloud/clock_bounds.h"

/* A server may format its Date a little before it sends it. */
#define DATE_AGE (MICROS_PER_SECOND / 4)
/* One slow request says too little to replace what is known. */
#define WIDEST_USEFUL (3 * MICROS_PER_SECOND)

void clock_bounds_note(clock_bounds *bounds, instant asked, instant date, instant answered)
{
    instant least = date - answered, most = date + MICROS_PER_SECOND + DATE_AGE - asked;
    if (most < least || most - least > WIDEST_USEFUL)
        return;
    pthread_mutex_lock(&bounds->lock);
    bool agrees = bounds->is_known && least <= bounds->most && most >= bounds->least;
    bounds->least = agrees ? MAX(bounds->least, least) : least;
    bounds->most = agrees ? MIN(bounds->most, most) : most;
    bounds->is_known = true;
    pthread_mutex_unlock(&bounds->lock);
}

store_clock clock_bounds_read(clock_bounds *bounds)
{
    pthread_mutex_lock(&bounds->lock);
    bool agrees = bounds->least <= DATE_AGE && bounds->most >= 0;
    store_clock reading = {.is_known = bounds->is_known,
                           .offset = agrees ? 0 : (bounds->least + bounds->most) / 2,
                           .resolution = MICROS_PER_SECOND + DATE_AGE};
    pthread_mutex_unlock(&bounds->lock);
    return reading;
}
