/* Reading pg_control while the server rewrites it. */
#include "helpers.h"

#include "base/crc32c.h"
#include "postgres/control.h"

static err *read_torn_at_first(void *torn_reads, const char *path, buf *content)
{
    (void)path;
    uint32_t words[74] = {[0] = 42, [2] = 1800, [57] = 16 * MIB};
    words[73] = crc32c(0, words, 73 * sizeof *words);
    words[0] += --*(int *)torn_reads >= 0;
    buf_append(content, words, sizeof words);
    return NULL;
}

TEST(a_torn_control_file_is_read_again)
{
    int torn_reads = 3;
    control cluster;
    AUTO_BUF buf bytes = {0};
    assert_ok(control_read_with(read_torn_at_first, &torn_reads, CONTROL_PATH, &cluster, &bytes));
    assert_int_equal(torn_reads, -1);
    assert_int_equal(cluster.system_id, 42);
    assert_ok(control_parse(&bytes, &cluster));
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(a_torn_control_file_is_read_again)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
