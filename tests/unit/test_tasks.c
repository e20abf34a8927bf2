/* Pools, groups that fail together, timers and the memory budget. */
#include "tests/unit/helpers.h"

#include "base/budget.h"
#include "base/task.h"
#include "base/timer.h"

static err *count(void *counter)
{
    ++*(atomic_int *)counter;
    return NULL;
}

static err *fail_as_corrupt(void *unused)
{
    (void)unused;
    return err_new(ERR_CORRUPT, "the cause");
}

static err *sleep_for_ever(void *unused)
{
    (void)unused;
    return cancel_sleep(1e6);
}

static err *sleep_in_inner_group(void *unused)
{
    task_group inner;
    group_begin(&inner);
    return group_end(&inner, sleep_for_ever(unused));
}

static err *check_cancellation(void *unused)
{
    (void)unused;
    return cancel_check();
}

TEST(every_task_runs_even_in_a_failed_group)
{
    pool *p = pool_new(4, 2);
    atomic_int counter = 0;
    task_group group;
    group_begin(&group);
    for (int i = 0; i < 500; i++)
        pool_submit(p, &group, i == 100 ? fail_as_corrupt : count, &counter);
    assert_fails(ERR_CANCELLED, group_wait(&group));
    assert_int_equal(counter, 499);
    assert_fails(ERR_CORRUPT, group_end(&group, NULL));
    assert_false(cancel_requested());
    pool_free(p);
}

TEST(a_failure_cancels_nested_work_and_is_the_one_reported)
{
    pool *p = pool_new(3, 0);
    task_group group;
    group_begin(&group);
    pool_submit(p, &group, sleep_for_ever, NULL);
    pool_submit(p, &group, sleep_in_inner_group, NULL);
    pool_submit(p, &group, fail_as_corrupt, NULL);
    err *own = sleep_for_ever(NULL);
    assert_ok(run_shielded(1e6, check_cancellation, NULL));
    assert_fails(ERR_CANCELLED, run_shielded(0.001, sleep_for_ever, NULL));
    assert_fails(ERR_CORRUPT, group_end(&group, own));
    pool_free(p);
}

static err *visit(void *failing, size_t index, void *items)
{
    ((int *)items)[index]++;
    return failing && index == 7 ? fail_as_corrupt(NULL) : NULL;
}

TEST(a_loop_visits_each_item_once_or_stops)
{
    int visits[300] = {0};
    assert_ok(run_for_each(5, visits, COUNT_OF(visits), visit, NULL));
    assert_fails(ERR_CORRUPT, run_for_each(1, visits, COUNT_OF(visits), visit, "failing"));
    for (size_t i = 0; i < COUNT_OF(visits); i++)
        assert_int_equal(visits[i], i <= 7 ? 2 : 1);
}

TEST(a_timer_fails_its_group)
{
    task_group group;
    timer t;
    group_begin(&group);
    timer_start(&t, &group, 0.001, fail_as_corrupt, NULL);
    err *own = sleep_for_ever(NULL);
    timer_stop(&t);
    assert_fails(ERR_CORRUPT, group_end(&group, own));
}

static err *borrow(void *shared, size_t index, void *in_use)
{
    size_t bytes = 1 + index % 60;
    TRY(budget_take(shared, bytes));
    size_t now = atomic_fetch_add((atomic_size_t *)in_use, bytes) + bytes;
    sched_yield();
    *(atomic_size_t *)in_use -= bytes;
    budget_return(shared, bytes);
    return now > 100 ? err_new(ERR_SYSTEM, "%zu bytes were in use", now) : NULL;
}

TEST(a_budget_is_never_overdrawn_and_its_waiters_can_be_cancelled)
{
    budget *b = budget_new(100);
    atomic_size_t in_use = 0;
    assert_ok(run_for_each(8, &in_use, 500, borrow, b));
    assert_fails(ERR_INVALID, budget_take(b, 101));
    assert_ok(budget_reserve(b, 60));
    assert_fails(ERR_INVALID, budget_take(b, 41));
    budget_release(b, 60);
    assert_true(budget_try_take(b, 100));
    assert_false(budget_try_take(b, 1));

    pool *p = pool_new(1, 0);
    task_group group;
    group_begin(&group);
    pool_submit(p, &group, fail_as_corrupt, NULL);
    assert_fails(ERR_CANCELLED, budget_take(b, 1));
    assert_fails(ERR_CORRUPT, group_end(&group, NULL));
    pool_free(p);
    budget_free(b);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_task_runs_even_in_a_failed_group),
        cmocka_unit_test(a_failure_cancels_nested_work_and_is_the_one_reported),
        cmocka_unit_test(a_loop_visits_each_item_once_or_stops),
        cmocka_unit_test(a_timer_fails_its_group),
        cmocka_unit_test(a_budget_is_never_overdrawn_and_its_waiters_can_be_cancelled),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
