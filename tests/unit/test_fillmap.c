/* The moments of an unfinished file's life that a real server passes too quickly for a test to meet. */
#include <fcntl.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include "base/staged.h"
#include "fillmap/placeholder.h"
#include "recovery/instant/settle.h"
#include "tests/unit/helpers.h"

#define PAGES 4
#define FOLDER "pg_tblspc/7/PG_15/5"
#define NAME FOLDER "/16384"
#define SIDE NAME FILL_SIDE_SUFFIX

static const uint8_t pages[PAGES * FILL_PAGE] = {1};
static fill_directory directory;
static fill_map *const map = &directory.map;
static atomic_int syncs;

/* Takes the place of libc's. */
int fsync(int fd)
{
    syncs++;
    return (int)syscall(SYS_fsync, fd);
}

/* A directory whose one file is in a tablespace, on the volume "disk". */
static int lay_out_one_file(void **state)
{
    struct {
        fill_header header;
        fill_entry entry;
        char name[32];
        uint64_t word;
    } file = {{.version = FILL_MAP_VERSION, 0, 1, sizeof file.name, 1}, {0, sizeof pages, 0, 0600}, NAME};
    memcpy(file.header.magic, FILL_MAP_MAGIC, sizeof file.header.magic);
    assert_int_equal(make_scratch(state) || chdir(*state), 0);
    assert_ok(dir_create_all(FILL_FOLDER));
    assert_ok(dir_create_all("pg_tblspc"));
    assert_ok(dir_create_all("disk/PG_15/5"));
    assert_int_equal(symlink("../disk", "pg_tblspc/7") || symlink(PLACEHOLDER_TARGET, NAME), 0);
    assert_ok(file_replace(FILL_MAP_FILE, &file, sizeof file));
    assert_ok(fill_directory_open(*state, true, &directory));
    return fill_map_adopt(map) || fill_map_join(map);
}

static int remove_directory(void **state)
{
    fill_directory_close(&directory);
    return chdir("/") || remove_scratch(state);
}

static void supply_and_store(size_t count)
{
    assert_int_equal(fill_file_supply(map, 0, 0, pages, count), 0);
    assert_int_equal(fill_file_store(map, 0), 0);
}

static void reboot(void)
{
    const char *path = directory.path;
    fill_directory_close(&directory);
    assert_ok(fill_directory_join(path, &directory));
}

static bool is_missing(uint64_t page)
{
    return fill_file_next_missing(map, 0, &(uint64_t){page}, page + 1);
}

TEST(a_bit_is_stored_even_if_whoever_set_it_got_no_further)
{
    supply_and_store(1);
    map->live_words[0] |= 1 << 2;
    assert_int_equal(fill_file_store(map, 0), 0);
    reboot();
    assert_false(is_missing(2));
}

TEST(the_sync_before_replay_covers_a_file_whose_bits_are_all_stored)
{
    syncs = 0;
    assert_int_equal(fill_file_sync(map, 0), 0);
    assert_int_equal(syncs, 0);
    assert_false(file_exists(SIDE));
    supply_and_store(1);
    for (int round = 0; round < 2; round++, reboot()) {
        syncs = 0;
        assert_int_equal(fill_file_sync(map, 0), 0);
        assert_int_equal(syncs, 1);
    }
}

TEST(a_death_halfway_through_a_truncation_is_made_up_for_at_a_later_try)
{
    supply_and_store(1);
    pid_t child = fork();
    if (child == 0)
        _exit(pthread_mutex_lock(&map->records[0].lock) || truncate(SIDE, FILL_PAGE));
    assert_int_equal(waitpid(child, NULL, 0), child);
    assert_int_equal(rename("disk", "away"), 0);
    assert_int_equal(fill_file_prepare(map, 0), FILL_FILE_UNMOUNTED);
    assert_int_equal(rename("away", "disk"), 0);
    assert_int_equal(fill_file_prepare(map, 0), 0);
    assert_false(is_missing(2));
}

TEST(a_file_on_an_unmounted_volume_is_not_taken_for_a_dropped_one)
{
    bool all_released = false;
    supply_and_store(PAGES);
    reboot();
    assert_int_equal(rename("disk", "away") || mkdir("disk", 0700), 0);
    assert_int_equal(fill_file_prepare(map, 0), FILL_FILE_UNMOUNTED);
    assert_int_equal(rename("away", "disk") || fill_file_prepare(map, 0), 0);
    assert_ok(settle_files(&directory, &all_released));
    assert_true(all_released && file_exists(NAME));

    reboot();
    assert_ok(path_remove_all("disk/PG_15"));
    assert_int_equal(unlink("pg_tblspc/7") || fill_file_prepare(map, 0), 0);
    assert_ok(settle_declare_whole(&directory));
}

TEST(a_directory_with_a_placeholder_is_never_declared_whole)
{
    supply_and_store(PAGES);
    reboot();
    assert_int_equal(rename("pg_tblspc/7", "link") || fill_file_prepare(map, 0), 0);
    assert_int_equal(rename("link", "pg_tblspc/7"), 0);
    assert_fails(ERR_CONFLICT, settle_declare_whole(&directory));
    assert_false(fill_map_has(map, FILL_WHOLE));
}

TEST(a_file_that_has_all_its_pages_is_not_emptied_before_its_removal)
{
    struct stat status = {0};
    assert_int_equal(fill_file_supply(map, 0, 0, pages, PAGES), 0);
    assert_int_equal(fill_file_discard(map, 0) || stat(NAME, &status), 0);
    assert_int_equal(status.st_size, sizeof pages);
    assert_true(fill_file_is_complete(map, 0));
}

#define file_test(name) cmocka_unit_test_setup_teardown(name, lay_out_one_file, remove_directory)

int main(void)
{
    const struct CMUnitTest tests[] = {
        file_test(a_bit_is_stored_even_if_whoever_set_it_got_no_further),
        file_test(the_sync_before_replay_covers_a_file_whose_bits_are_all_stored),
        file_test(a_death_halfway_through_a_truncation_is_made_up_for_at_a_later_try),
        file_test(a_file_on_an_unmounted_volume_is_not_taken_for_a_dropped_one),
        file_test(a_directory_with_a_placeholder_is_never_declared_whole),
        file_test(a_file_that_has_all_its_pages_is_not_emptied_before_its_removal),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
