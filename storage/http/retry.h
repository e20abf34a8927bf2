/* When to repeat a request: capped exponential backoff with jitter, until a deadline that progress moves. */
#pragma once

#include "base/err.h"

typedef struct {
    double timeout;     /* seconds from the last progress; 0 never repeats */
    double progress_at; /* by `clock_elapsed` */
    unsigned failures;  /* since then */
} retry;

retry retry_begin(double timeout);
void retry_note_progress(retry *r, double when);
/*
 * If `*outcome` is ERR_TRANSIENT and there is time left, clears it, waits, and returns true.
 * Otherwise leaves the final outcome there. `action` is for the log.
 */
bool retry_after(retry *r, err **outcome, const char *action);

/* Of the whole process. */
typedef struct {
    uint64_t repeated, given_up;
} retry_totals;
retry_totals retry_totals_so_far(void);
