/* Staged files, and the directory store that is built on them. */
#include "tests/unit/helpers.h"

#include <fcntl.h>

#include "base/staged.h"
#include "base/task.h"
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

static char *read_range(store *s, const char *key, uint64_t offset, uint64_t length)
{
    buf got = {0};
    assert_ok(store_read(s, key, offset, length, collector_sink(&(collector){&got, MIB}), NULL));
    return buf_take(&got);
}

TEST(objects_are_created_once_read_by_range_and_removed)
{
    store *s = open_store(*state);
    AUTO_BUF buf got = {0};
    assert_ok(store_create_bytes(s, "a/b/c", "0123456789", 10));
    assert_fails(ERR_CONFLICT, store_create_bytes(s, "a/b/c", "other", 5));
    assert_owned_equal(read_range(s, "a/b/c", 2, 3), "234");
    assert_owned_equal(read_range(s, "a/b/c", 8, STORE_TO_END), "89");
    assert_owned_equal(read_range(s, "a/b/c", 11, 5), "");
    assert_fails(ERR_CORRUPT, store_get(s, "a/b/c", 9, &got));
    assert_ok(store_replace(s, "a/b/c", "new", 3));
    assert_owned_equal(read_range(s, "a/b/c", 0, STORE_TO_END), "new");
    assert_ok(store_remove_one(s, "a/b/c"));
    assert_ok(store_remove_one(s, "a/b/c"));
    assert_fails(ERR_NOT_FOUND, store_get(s, "a/b/c", MIB, &got));
    store_close(s);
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

static err *race_to_create(void *s, size_t index, void *won)
{
    err *e = store_create_bytes(s, "new/folder/key", &(char){(char)('a' + index)}, 1);
    ((bool *)won)[index] = !e;
    return err_ignore(ERR_CONFLICT, e);
}

TEST(one_of_many_racing_writers_wins)
{
    store *s = open_store(*state);
    bool won[8];
    assert_ok(run_for_each(COUNT_OF(won), won, COUNT_OF(won), race_to_create, s));
    AUTO_FREE char *winner = read_range(s, "new/folder/key", 0, STORE_TO_END);
    for (int i = 0; i < (int)COUNT_OF(won); i++)
        assert_int_equal(won[i], *winner == 'a' + i);
    store_close(s);
}

static char *list(store *s, store_query query)
{
    AUTO_LISTING store_listing listing = {0};
    buf keys = {0};
    assert_ok(store_list(s, &query, &listing));
    VEC_EACH (object, &listing)
        buf_printf(&keys, "%s ", object->key);
    return buf_take(&keys);
}

TEST(listings_are_in_byte_order_from_any_start_with_any_limit)
{
    static const char *const keys[] = {"a-b", "a.b/x", "a.c", "a.d", "a/b.c", "a/b/c", "a/c", "a0", "b/a"};
    store *s = open_store(*state);
    for (size_t i = 0; i < COUNT_OF(keys); i++)
        assert_ok(store_create_bytes(s, keys[i], "", 0));
    for (size_t first = 0; first <= COUNT_OF(keys); first++) {
        AUTO_BUF buf expected = {0};
        for (size_t limit = 1; limit <= COUNT_OF(keys); limit++) {
            if (first + limit <= COUNT_OF(keys))
                buf_printf(&expected, "%s ", keys[first + limit - 1]);
            assert_owned_equal(list(s, (store_query){"", first ? keys[first - 1] : NULL, limit}),
                               buf_text(&expected));
        }
    }
    assert_owned_equal(list(s, (store_query){.prefix = "a/b"}), "a/b.c a/b/c ");
    assert_owned_equal(list(s, (store_query){.prefix = "a", .shallow = true}), "a-b a.b/ a.c a.d a/ a0 ");
    assert_owned_equal(list(s, (store_query){.prefix = "none/"}), "");
    store_close(s);
}

TEST(unfinished_files_are_not_listed_and_can_be_cleared)
{
    store *s = open_store(*state);
    assert_ok(store_create_bytes(s, "key", "", 0));
    staged_file leftover = stage_by_name(*state);
    assert_owned_equal(list(s, (store_query){.prefix = ""}), "key ");
    assert_ok(store_abort_uploads(s, ""));
    assert_directory_holds(*state, "key");
    staged_close(&leftover);
    store_close(s);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        scratch_test(a_staged_file_appears_whole_and_replaces_only_if_told_to),
        scratch_test(objects_are_created_once_read_by_range_and_removed),
        scratch_test(a_missing_volume_is_not_a_missing_key),
        scratch_test(one_of_many_racing_writers_wins),
        scratch_test(listings_are_in_byte_order_from_any_start_with_any_limit),
        scratch_test(unfinished_files_are_not_listed_and_can_be_cleared),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
