/* Waits end on time, whatever becomes of the wall clock. */
#include "tests/unit/helpers.h"

#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#include "base/task.h"

/* Each reading of the wall clock is as if that were set back by a day right afterwards. */
/* NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name): those of libc are reserved */
int clock_gettime(clockid_t clock, struct timespec *now)
{
    int result = (int)syscall(SYS_clock_gettime, clock, now);
    if (clock == CLOCK_REALTIME)
        now->tv_sec += 86400;
    return result;
}

TEST(a_brief_wait_ends_though_the_clock_is_set_back)
{
    pthread_cond_t never = PTHREAD_COND_INITIALIZER;
    pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    alarm(60); /* ends the program if it hangs */
    pthread_mutex_lock(&lock);
    wait_briefly(&never, &lock, 0.01);
    wait_briefly(&never, &lock, -1e12);
    pthread_mutex_unlock(&lock);
    alarm(0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(a_brief_wait_ends_though_the_clock_is_set_back)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
