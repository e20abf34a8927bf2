/* Staged files, and the directory store that is built on them. */
#include "tests/unit/helpers.h"

#include <errno.h>
#include <fcntl.h>

#include "archive/record.h"
#include "base/staged.h"
#include "base/text.h"
#include "storage/store.h"

static void assert_directory_holds(const char *directory, const char *expected)
{
    AUTO_STRINGS strings names = {0};
    assert_ok(dir_list(directory, &names));
    assert_owned_equal(strings_join(&names, " "), expected);
}

/* Stands in for a file system that has no nameless files. */
static staged_file stage_by_name(const char *directory)
{
    staged_file file = {.temporary_path = path_join(directory, STAGED_PREFIX "test")};
    assert_ok(file_open(file.temporary_path, O_CREAT | O_RDWR, &file.fd));
    return file;
}

static err *write_staged(const char *directory, bool named, const char *text, unsigned flags)
{
    AUTO_FREE char *path = path_join(directory, "file");
    staged_file file = named ? stage_by_name(directory) : STAGED_NONE;
    if (!named)
        assert_ok(staged_open(directory, &file));
    assert_ok(file_write_at(file.fd, path, text, strlen(text), 0));
    err *e = *text ? staged_commit(&file, path, flags) : NULL;
    staged_close(&file);
    staged_close(&file);
    return e;
}

TEST(a_staged_file_appears_whole_and_replaces_only_if_told_to)
{
    AUTO_FREE char *path = path_join(*state, "file");
    for (int named = 0; named < 2; named++) {
        AUTO_BUF buf seen = {0};
        assert_ok(write_staged(*state, named, "", 0));
        assert_directory_holds(*state, "");
        assert_ok(write_staged(*state, named, "first ", STAGED_DURABLE));
        assert_fails(ERR_CONFLICT, write_staged(*state, named, "second ", STAGED_DURABLE));
        assert_ok(file_read_all(path, &seen));
        assert_ok(write_staged(*state, named, "third", STAGED_REPLACE));
        assert_ok(file_read_all(path, &seen));
        assert_string_equal(seen.data, "first third");
        assert_directory_holds(*state, "file");
        assert_ok(path_remove_all(path));
    }
}

static store *open_store(const char *location)
{
    static store_config config;
    store *s = NULL;
    config = (store_config){.location = location};
    assert_ok(store_open(&config, &s));
    return s;
}

TEST(a_missing_volume_is_not_a_missing_key)
{
    AUTO_FREE char *location = path_join(*state, "volume/archive");
    store *s = open_store(location);
    AUTO_BUF buf got = {0};
    AUTO_LISTING store_listing listing = {0};
    assert_fails(ERR_INVALID, store_get(s, "key", MIB, &got));
    assert_fails(ERR_INVALID, store_list(s, &(store_query){.prefix = ""}, &listing));
    assert_fails(ERR_INVALID, store_create_bytes(s, "key", "x", 1));
    assert_directory_holds(*state, "");
    store_close(s);
}

TEST(unfinished_files_are_not_listed_and_can_be_cleared)
{
    store *s = open_store(*state);
    assert_ok(store_create_bytes(s, "key", "", 0));
    staged_file leftover = stage_by_name(*state);
    AUTO_LISTING store_listing listing = {0};
    assert_ok(store_list(s, &(store_query){.prefix = ""}, &listing));
    assert_int_equal(listing.count, 1);
    assert_string_equal(listing.items[0].key, "key");
    assert_ok(store_abort_uploads(s, ""));
    assert_directory_holds(*state, "key");
    staged_close(&leftover);
    store_close(s);
}

TEST(an_error_knows_its_object_and_names_it_once)
{
    store *s = open_store(*state);
    json_t *record = NULL;
    assert_ok(store_create_bytes(s, "broken.json", "{", 1));
    const char *keys[] = {"broken.json", "absent.json"};
    for (size_t i = 0; i < COUNT_OF(keys); i++) {
        err *e = err_wrap(record_get(s, keys[i], KIB, &record), "load");
        AUTO_FREE char *message = str_copy(err_message(e));
        e = store_name_object(s, keys[i], e);
        assert_null(record);
        assert_non_null(strstr(message, keys[i]));
        assert_string_equal(err_message(e), message);
        assert_string_equal(err_object(e), keys[i]);
        assert_int_equal(err_system_code(e), i ? ENOENT : 0);
        assert_fails(i ? ERR_NOT_FOUND : ERR_CORRUPT, e);
    }
    store_close(s);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        scratch_test(a_staged_file_appears_whole_and_replaces_only_if_told_to),
        scratch_test(a_missing_volume_is_not_a_missing_key),
        scratch_test(unfinished_files_are_not_listed_and_can_be_cleared),
        scratch_test(an_error_knows_its_object_and_names_it_once),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
