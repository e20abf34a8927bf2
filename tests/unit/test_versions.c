/* The table of versions, and the formats of PostgreSQL 19, for machines that have no such server. */
#include "tests/unit/helpers.h"

#include "base/crc32c.h"
#include "postgres/control.h"
#include "postgres/hosts_file.h"
#include "postgres/version_check.h"
#include "postgres/versions.h"

static void assert_refused(err *e)
{
    assert_true(err_is(e, ERR_INVALID));
    assert_non_null(strstr(err_message(e), "knows only PostgreSQL 13 to 19"));
    err_free(e);
}

TEST(every_row_is_found_by_each_of_its_numbers)
{
    for (int major = PG_OLDEST_MAJOR; major <= PG_NEWEST_MAJOR; major++) {
        const pg_version *row = pg_version_of_major(major);
        assert_int_equal(row->major, major);
        assert_ptr_equal(pg_version_of_wal(row->wal_magic), row);
        assert_memory_equal(control_layout_of(row->control_version), &row->control, sizeof row->control);
        assert_ok(version_check_major(major));
        assert_ok(version_check_wal(row->wal_magic));
        assert_ok(version_check_control(row->control_version));
    }
}

TEST(older_and_newer_versions_and_betas_are_refused)
{
    assert_refused(version_check_major(12));
    assert_refused(version_check_major(20));
    assert_refused(version_check_wal(0xD101));
    assert_refused(version_check_wal(0xD121));
    assert_refused(version_check_wal(0xD123));
    assert_refused(version_check_control(1201));
    assert_refused(version_check_control(1904));
    assert_int_equal(pg_version_of_wal(0xD101)->major, 13);
    assert_int_equal(pg_version_of_wal(0xD1FF)->major, 19);
}

TEST(a_feature_starts_with_the_first_release_of_its_version)
{
    assert_false(version_has(140099, PG_HAS_BACKUP_START));
    assert_true(version_has(150000, PG_HAS_BACKUP_START));
    assert_false(wal_has(0xD116, PG_HAS_WIDE_STATISTICS_KEYS));
    assert_true(wal_has(0xD122, PG_HAS_WIDE_STATISTICS_KEYS));
}

/* The places are those that a compiler gives the members of 19's ControlFileData. */
TEST(the_control_file_of_19_is_read)
{
    uint32_t words[78] = {[0] = 42,           [2] = 1905,           [32 / 4] = 4000,
                          [48 / 4] = 3,       [144 / 4] = 5000,     [152 / 4] = 4,
                          [188 / 4] = 100,    [204 / 4] = 128,      [224 / 4] = 8 * KIB,
                          [228 / 4] = 131072, [240 / 4] = 16 * MIB, [268 / 4] = 1};
    words[77] = crc32c(0, words, 308);
    control cluster;
    assert_ok(control_parse(&(buf){(char *)words, sizeof words}, &cluster));
    assert_true(cluster.system_id == 42 && cluster.checkpoint == 4000 && cluster.timeline == 3);
    assert_true(cluster.min_recovery_point == 5000 && cluster.min_recovery_timeline == 4);
    assert_true(cluster.limits.values[0] == 100 && cluster.limits.values[LIMIT_COUNT - 1] == 128);
    assert_true(cluster.page_size == 8 * KIB && cluster.pages_per_file == 131072);
    assert_true(cluster.segment_size == 16 * MIB && cluster.has_checksums);
    for (size_t length = 0; length < sizeof words; length++) {
        err *e = control_parse(&(buf){(char *)words, length}, &cluster);
        assert_true(err_is(e, ERR_CORRUPT));
        err_free(e);
    }
}

TEST(the_hosts_file_names_certificates_keys_and_authorities)
{
    AUTO_STRINGS strings files = {0};
    hosts_file_list_files("# HOSTNAME CERTIFICATE KEY\n\n"
                          "  a.example, b.example\ta.crt a.key # old.crt\r\n"
                          "* \"my \"\"#b.crt\" \\\n b.key \"\" \"echo secret\" on\n"
                          "/no_sni/ c.crt c.key ca.crt \"unclosed",
                          &files);
    AUTO_FREE char *list = strings_join(&files, "|");
    assert_string_equal(list, "a.crt|a.key|my \"#b.crt|b.key|c.crt|c.key|ca.crt");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_row_is_found_by_each_of_its_numbers),
        cmocka_unit_test(older_and_newer_versions_and_betas_are_refused),
        cmocka_unit_test(a_feature_starts_with_the_first_release_of_its_version),
        cmocka_unit_test(the_control_file_of_19_is_read),
        cmocka_unit_test(the_hosts_file_names_certificates_keys_and_authorities),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
