/* What a test of the commands cannot arrange: a file that stops being ready while it is read. */
#include "tests/unit/helpers.h"

#include "archive/wal_objects.h"
#include "base/staged.h"
#include "wal/objects/push.h"

#define NAME "00000002.history"

TEST(a_file_is_stored_ahead_only_if_it_is_ready_after_reading)
{
    AUTO_FREE char *location = path_join(*state, "archive");
    AUTO_FREE char *statuses = path_join(*state, "pg_wal/archive_status");
    AUTO_FREE char *ready = path_join(statuses, NAME ".ready");
    AUTO_FREE char *path = path_join(*state, "pg_wal/" NAME);
    archive_config config = {.store.location = location, .compression_level = 1};
    archive *a = NULL;
    push_outcome outcome;
    bool exists = true;
    assert_ok(archive_open(&config, &a));
    assert_ok(dir_create_all(statuses));
    assert_ok(file_replace(path, "1\t0/28\n", 7));

    assert_fails(ERR_TRANSIENT, wal_push(a, path, PUSH_AHEAD, NULL));
    assert_ok(store_exists(archive_store(a), WAL_FOLDER NAME ".zst", &exists));
    assert_false(exists);

    assert_ok(file_replace(ready, "", 0));
    assert_ok(wal_push(a, path, PUSH_AHEAD, &outcome));
    assert_true(outcome.created);
    assert_ok(wal_push(a, path, PUSH_AHEAD, &outcome));
    assert_false(outcome.created);
    archive_close(a);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        scratch_test(a_file_is_stored_ahead_only_if_it_is_ready_after_reading),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
