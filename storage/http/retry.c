#include "storage/http/retry.h"

#include "base/clock.h"
#include "base/hash.h"
#include "base/log.h"
#include "base/task.h"

#define FIRST_DELAY 0.05
#define LONGEST_DELAY 5.0
#define SECONDS_BETWEEN_WARNINGS 10

static _Atomic uint64_t repeated, given_up;

retry_totals retry_totals_so_far(void)
{
    return (retry_totals){repeated, given_up};
}

retry retry_begin(double timeout)
{
    return (retry){.timeout = timeout, .progress_at = clock_elapsed()};
}

void retry_note_progress(retry *r, double when)
{
    r->progress_at = MAX(r->progress_at, when);
    r->failures = 0;
}

/* An outage fails every connection at once, so the whole process shares one allowance of warnings. */
static void warn(const char *action, const err *e)
{
    static _Atomic double quiet_until;
    static atomic_uint unreported;
    double now = clock_elapsed(), until = quiet_until;
    if (now < until ||
        !atomic_compare_exchange_strong(&quiet_until, &until, now + SECONDS_BETWEEN_WARNINGS)) {
        unreported++;
        return;
    }
    unsigned others = atomic_exchange(&unreported, 0);
    log_warning("%s: %s; retrying%s", action, err_message(e),
                others > 0 ? label_of(" (and %u more since the last warning)", others).text : "");
    if (until == 0 && err_advice(e))
        log_warning("if that goes on, %s", err_advice(e));
}

bool retry_after(retry *r, err **outcome, const char *action)
{
    if (!err_is(*outcome, ERR_TRANSIENT))
        return false;
    double spent = clock_elapsed() - r->progress_at;
    if (spent >= r->timeout) {
        given_up++;
        if (r->failures > 0)
            *outcome = err_wrap(*outcome, "gave up after %u attempts in %s", r->failures + 1,
                                format_duration(spent).text);
        return false;
    }
    repeated++;
    warn(action, *outcome);
    err_free(*outcome);
    double ceiling = MIN(FIRST_DELAY * (1U << MIN(r->failures, 16)), LONGEST_DELAY);
    double delay = ceiling * (0.5 + (double)(random64() % 1000) / 2000);
    r->failures++;
    *outcome = cancel_sleep(MIN(delay, r->timeout - spent));
    return !*outcome;
}
