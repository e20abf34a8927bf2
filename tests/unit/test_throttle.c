#include "base/clock.h"
#include "base/throttle.h"
#include "tests/unit/helpers.h"

/* It would sleep for a day if it queued behind the others. */
static void an_urgent_thread_passes_the_queue_and_adds_to_it(void **unused)
{
    (void)unused;
    throttle t = THROTTLE(1000);
    double queue_end = t.paid_until = clock_elapsed() + 24 * 3600;
    throttle_make_thread_urgent();
    assert_null(throttle_pay(&t, 10));
    assert_true(t.paid_until > queue_end + 0.009 && t.paid_until < queue_end + 0.011);
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(an_urgent_thread_passes_the_queue_and_adds_to_it)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
