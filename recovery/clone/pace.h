/* Finding how many connections pay: they double while throughput rises, and now and then try again. */
#pragma once

#include "base/common.h"

typedef struct {
    unsigned connections, limit;
    unsigned before; /* the number before the step on trial; 0 if there is none */
    double rate_before;
    bool doubted;  /* the step on trial has fallen short once */
    unsigned rest; /* measurements until the next trial */
} pace;

pace pace_new(unsigned limit);
/* Takes the throughput measured with the current number of connections, and may change that number. */
void pace_step(pace *p, double rate);
