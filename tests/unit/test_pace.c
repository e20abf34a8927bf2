/* How many connections a clone settles on. */
#include "tests/unit/helpers.h"

#include "recovery/clone/pace.h"

/* Throughput grows with the connections up to `useful`. Returns the number that it spends most time on. */
static unsigned settles_on(unsigned limit, unsigned useful)
{
    unsigned times[65] = {0}, most = 0;
    pace p = pace_new(limit);
    for (int step = 0; step < 100; step++) {
        assert_in_range(p.connections, 1, limit);
        if (++times[p.connections] > times[most])
            most = p.connections;
        pace_step(&p, MIN(p.connections, useful));
    }
    return most;
}

static void connections_grow_while_they_pay(void **state)
{
    (void)state;
    assert_int_equal(settles_on(64, 1), 8);
    assert_int_equal(settles_on(64, 32), 32);
    assert_int_equal(settles_on(48, 100), 48);
    assert_int_equal(settles_on(3, 100), 3);
}

static void one_stall_does_not_undo_a_step(void **state)
{
    (void)state;
    pace p = pace_new(64);
    pace_step(&p, 8);
    pace_step(&p, 0);
    assert_int_equal(p.connections, 16);
    pace_step(&p, 16);
    assert_int_equal(p.connections, 32);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(connections_grow_while_they_pay),
        cmocka_unit_test(one_stall_does_not_undo_a_step),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
