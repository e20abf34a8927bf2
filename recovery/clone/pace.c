#include "recovery/clone/pace.h"

#define FIRST_CONNECTIONS 8
#define WORTH_KEEPING 1.08
#define WORTH_GOING_ON 1.2
#define REST 4

pace pace_new(unsigned limit)
{
    return (pace){.connections = MIN(FIRST_CONNECTIONS, limit), .limit = limit};
}

void pace_step(pace *p, double rate)
{
    unsigned before = p->before;
    bool falls_short = before > 0 && rate <= p->rate_before * WORTH_GOING_ON;
    /* One measurement may have met a stall, and connections are dear to open again. */
    p->doubted = falls_short && !p->doubted;
    if (p->doubted)
        return;
    p->before = 0;
    if (falls_short) {
        p->connections = rate > p->rate_before * WORTH_KEEPING ? p->connections : before;
        p->rest = REST;
    } else if (p->rest > 0) {
        p->rest--;
    } else if (p->connections < p->limit) {
        p->before = p->connections;
        p->rate_before = rate;
        p->connections = MIN(2 * p->connections, p->limit);
    }
}
