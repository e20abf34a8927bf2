/* Which files of a data directory a backup checks, and which it leaves out. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <string.h>

#include "postgres/data_files.h"

static void relation_files_are_recognised(void **state)
{
    (void)state;
    const struct {
        const char *path;
        relation_file expected;
    } cases[] = {
        {"base/5/16384", {16384, FORK_MAIN, 0}},
        {"base/5/4294967295.131", {UINT32_MAX, FORK_MAIN, 131}},
        {"global/1262_vm", {1262, FORK_VM, 0}},
        {"base/5/7_init", {7, FORK_INIT, 0}},
        {"pg_tblspc/9/PG_15_202209061/5/16384_fsm.2", {16384, FORK_FSM, 2}},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        relation_file found;
        assert_true(relation_file_parse(cases[i].path, &found));
        assert_int_equal(found.node, cases[i].expected.node);
        assert_int_equal(found.fork, cases[i].expected.fork);
        assert_int_equal(found.file_number, cases[i].expected.file_number);
    }
}

static void other_files_have_no_checksums(void **state)
{
    (void)state;
    const char *const paths[] = {"",
                                 "1234",
                                 "base/1234",
                                 "base/5/",
                                 "base/5/PG_VERSION",
                                 "base/5/pg_filenode.map",
                                 "base/5/16384.bak",
                                 "base/5/16384.",
                                 "base/5/16384_vm_fsm",
                                 "base/5/t3_16384",
                                 "base/5/old/16384",
                                 "base/x/16384",
                                 "global/pg_control",
                                 "global/1/2",
                                 "pg_xact/1000",
                                 "pg_multixact/members/1000",
                                 "pg_tblspc/9/5/16384",
                                 "pg_tblspc/9/PG_15",
                                 "extra/base/5/16384"};
    relation_file ignored;
    for (size_t i = 0; i < COUNT_OF(paths); i++)
        assert_false(relation_file_parse(paths[i], &ignored));
}

static void only_what_no_recovery_needs_is_left_out(void **state)
{
    (void)state;
    char *names[] = {"100", "100.1", "1000", "100_fsm", "100_init", "200"};
    const strings siblings = {names, COUNT_OF(names), COUNT_OF(names)};
    const char *const left_out[] = {"postmaster.pid",
                                    "backup_label",
                                    "standby.signal",
                                    "base/pgsql_tmp",
                                    "global/pg_internal.init.77",
                                    "base/5/t3_16384_fsm.1",
                                    "base/5/100",
                                    "base/5/100.1",
                                    "base/5/100_fsm",
                                    "pg_tblspc/9/PG_15_1/5/100"};
    const char *const kept[] = {"postgresql.auto.conf",  "extra/backup_label", "base/5/100_init",
                                "base/5/1000",           "base/5/10",          "base/5/200",
                                "pg_xact/100",           "extra/t3_16384",     "base/5/t_1",
                                "base/5/pg_filenode.map"};
    for (size_t i = 0; i < COUNT_OF(left_out); i++)
        assert_true(data_file_is_transient(left_out[i], &siblings));
    for (size_t i = 0; i < COUNT_OF(kept); i++)
        assert_false(data_file_is_transient(kept[i], &siblings));
    assert_true(data_directory_is_transient("pg_replslot"));
    assert_false(data_directory_is_transient("pg_twophase") || data_directory_is_transient("pg_logical") ||
                 data_directory_is_transient("pg_logical/snapshots"));
}

static void the_servers_own_directories_are_essential(void **state)
{
    (void)state;
    assert_true(data_path_is_essential("pg_xact") && data_path_is_essential("base/5/16384"));
    assert_false(data_path_is_essential("server.crt") || data_path_is_essential("basement/1") ||
                 data_path_is_essential("log"));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(relation_files_are_recognised),
        cmocka_unit_test(other_files_have_no_checksums),
        cmocka_unit_test(only_what_no_recovery_needs_is_left_out),
        cmocka_unit_test(the_servers_own_directories_are_essential),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
