/*
 * What storage/store.h promises of any store. This checks a directory, or the bucket that the usual
 * variables name, if CONTRACT_SERVER is set. A server may be known to ignore conditions
 * (CONTRACT_OVERWRITES), or to be inexact where a listing starts or stops among folders (CONTRACT_ONLY_FLAT).
 * It may take pieces of any size (CONTRACT_TINY_PIECES), and keep versions (CONTRACT_VERSIONS).
 */
#include "tests/unit/helpers.h"

#include "base/task.h"
#include "base/text.h"
#include "cmd/settings/settings.h"
#include "storage/versions.h"

static void *scratch;
static store_config config;
static settings of_server;
static char *location;

/* A test's `*state` is an empty store. */
static int open_store(void **state)
{
    if (make_scratch(&scratch))
        return -1;
    config = (store_config){.location = scratch};
    if (getenv("CONTRACT_SERVER")) {
        settings_init(&of_server);
        assert_ok(settings_load(&of_server, &(settings_search){0}));
        config = of_server.values.archive.store;
        config.location = location = str_format("%s%s", config.location, strrchr(scratch, '/'));
    }
    store *s = NULL;
    assert_ok(store_open(&config, &s));
    *state = s;
    return 0;
}

static int close_store(void **state)
{
    store_close(*state);
    if (location)
        settings_free(&of_server);
    str_replace(&location, NULL);
    return remove_scratch(&scratch);
}
#define store_test(name) cmocka_unit_test_setup_teardown(name, open_store, close_store)

static char *read_range(store *s, const char *key, uint64_t offset, uint64_t length)
{
    buf got = {0};
    assert_ok(store_read(s, key, offset, length, collector_sink(&(collector){&got, MIB}), NULL));
    return buf_take(&got);
}

TEST(objects_are_created_once_read_by_range_and_removed)
{
    store *s = *state;
    AUTO_BUF buf got = {0};
    assert_ok(store_create_bytes(s, "a/b/c", "0123456789", 10));
    assert_fails(ERR_CONFLICT, store_create_bytes(s, "a/b/c", "other", 5));
    assert_owned_equal(read_range(s, "a/b/c", 2, 3), "234");
    assert_owned_equal(read_range(s, "a/b/c", 8, STORE_TO_END), "89");
    assert_owned_equal(read_range(s, "a/b/c", 10, 5), "");
    assert_owned_equal(read_range(s, "a/b/c", 11, 5), "");
    assert_fails(ERR_CORRUPT, store_get(s, "a/b/c", 9, &got));
    assert_ok(store_replace(s, "a/b/c", "new", 3));
    assert_owned_equal(read_range(s, "a/b/c", 0, STORE_TO_END), "new");
    assert_ok(store_remove_one(s, "a/b/c"));
    assert_ok(store_remove_one(s, "a/b/c"));
    assert_fails(ERR_NOT_FOUND, store_get(s, "a/b/c", MIB, &got));
}

static err *race_to_create(void *s, size_t index, void *won)
{
    err *e = store_create_bytes(s, "new/folder/key", &(char){(char)('a' + index)}, 1);
    ((bool *)won)[index] = !e;
    return err_ignore(ERR_CONFLICT, e);
}

TEST(one_of_many_racing_writers_wins)
{
    store *s = *state;
    bool won[8], honoured = false;
    assert_ok(store_probe_conditional_writes(s, "probe", &honoured));
    assert_int_equal(honoured, !getenv("CONTRACT_OVERWRITES"));
    if (!honoured)
        return;
    assert_ok(run_for_each(COUNT_OF(won), won, COUNT_OF(won), race_to_create, s));
    AUTO_FREE char *winner = read_range(s, "new/folder/key", 0, STORE_TO_END);
    for (int i = 0; i < (int)COUNT_OF(won); i++)
        assert_int_equal(won[i], *winner == 'a' + i);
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

static void assert_every_window(store *s, const char *prefix, const char *const *keys, size_t count)
{
    for (size_t first = 0; first <= count; first++) {
        AUTO_BUF buf expected = {0};
        for (size_t limit = 1; limit <= count; limit++) {
            if (first + limit <= count)
                buf_printf(&expected, "%s ", keys[first + limit - 1]);
            assert_owned_equal(list(s, (store_query){prefix, first ? keys[first - 1] : NULL, limit}),
                               buf_text(&expected));
        }
    }
}

TEST(listings_are_in_byte_order_from_any_start_with_any_limit)
{
    static const char *const keys[] = {"a-b", "a.b/x", "a.c", "a.d", "a/b.c", "a/b/c", "a/c", "a0", "b/a"};
    static const char *const flat[] = {"c/0",  "c/0.a", "c/0.b", "c/1",  "c/1-1", "c/1.b",
                                       "c/10", "c/11",  "c/12",  "c/13", "c/A",   "c/a"};
    store *s = *state;
    for (size_t i = 0; i < COUNT_OF(keys); i++)
        assert_ok(store_create_bytes(s, keys[i], "", 0));
    if (!getenv("CONTRACT_ONLY_FLAT"))
        assert_every_window(s, "", keys, COUNT_OF(keys));
    for (size_t i = 0; i < COUNT_OF(flat); i++)
        assert_ok(store_create_bytes(s, flat[i], "", 0));
    assert_every_window(s, "c/", flat, COUNT_OF(flat));
    assert_owned_equal(list(s, (store_query){"c/", "c/1~"}), "c/A c/a ");
    assert_owned_equal(list(s, (store_query){.prefix = "a/b"}), "a/b.c a/b/c ");
    assert_owned_equal(list(s, (store_query){.prefix = "a", .shallow = true}), "a-b a.b/ a.c a.d a/ a0 ");
    assert_owned_equal(list(s, (store_query){.prefix = "none/"}), "");
}

static err *create_key(void *s, size_t index, void *keys)
{
    return store_create_unique(s, ((char **)keys)[index], &(struct iovec){"x", 1}, 1);
}

TEST(more_keys_than_a_page_holds_are_listed_and_removed)
{
    store *s = *state;
    AUTO_STRINGS strings keys = {0};
    /* A directory has no pages, and syncs each file. */
    int count = getenv("CONTRACT_SERVER") ? 1010 : 10;
    /* Like a backup's folder and its sentinel, whose order some stores reverse. */
    for (int i = 0; i < count; i++)
        strings_add(&keys, str_format("%04d%s", i / 2, i % 2 ? "/file" : ".json"));
    assert_ok(run_for_each(8, keys.items, keys.count, create_key, s));
    for (int shallow = 0; shallow < 2; shallow++) {
        AUTO_BUF buf expected = {0};
        VEC_EACH (key, &keys)
            buf_printf(&expected, "%.*s ", shallow && strchr(*key, '/') ? 5 : 9, *key);
        assert_owned_equal(list(s, (store_query){.prefix = "", .shallow = shallow}), expected.data);
    }
    strings_add(&keys, str_copy("absent"));
    assert_ok(store_remove(s, &keys));
    assert_owned_equal(list(s, (store_query){.prefix = ""}), "");
}

static multipart *send_backwards(store *s, const char *key, const buf *content)
{
    multipart *m = NULL;
    struct iovec first = {content->data, (5 * MIB)};
    struct iovec last = {content->data + first.iov_len, content->length - first.iov_len};
    assert_ok(multipart_begin(s, key, (5 * MIB), &m));
    assert_ok(multipart_send(m, 1, &last, 1));
    assert_ok(multipart_send(m, 0, &first, 1));
    return m;
}

TEST(parts_become_an_object_at_the_commit_unless_another_came_first)
{
    store *s = *state;
    AUTO_BUF buf content = {0}, got = {0};
    append_noise(&content, (5 * MIB) + 100, &(uint64_t){1});
    multipart *kept = send_backwards(s, "kept", &content), *late = send_backwards(s, "late", &content);
    multipart_free(send_backwards(s, "abandoned", &content));
    assert_owned_equal(list(s, (store_query){.prefix = ""}), "");

    assert_ok(store_create_bytes(s, "late", "first", 5));
    assert_ok(multipart_commit(kept, 2));
    assert_fails(ERR_CONFLICT, multipart_commit(late, 2));
    multipart_free(kept);
    multipart_free(late);
    assert_owned_equal(list(s, (store_query){.prefix = ""}), "kept late ");
    assert_owned_equal(read_range(s, "late", 0, STORE_TO_END), "first");
    assert_ok(store_get(s, "kept", content.length, &got));
    assert_int_equal(got.length, content.length);
    assert_memory_equal(got.data, content.data, content.length);
}

TEST(any_name_and_an_empty_object_are_kept_copied_and_removed)
{
    store *s = *state;
    AUTO_STRINGS strings keys = {0};
    strings_add(&keys, str_copy("odd/a b+c%2F&d=?#<\xC3\xA9>"));
    strings_add(&keys, str_copy("odd/copy +%"));
    strings_add(&keys, str_copy("odd/empty"));
    assert_ok(store_create_bytes(s, keys.items[0], "odd", 3));
    assert_ok(store_copy(s, keys.items[0], keys.items[1]));
    assert_ok(store_create_bytes(s, keys.items[2], "", 0));
    assert_owned_equal(read_range(s, keys.items[1], 0, STORE_TO_END), "odd");
    assert_owned_equal(read_range(s, keys.items[2], 0, STORE_TO_END), "");
    assert_owned_equal(read_range(s, keys.items[2], 0, 5), "");
    assert_owned_equal(list(s, (store_query){.prefix = "odd/"}),
                       "odd/a b+c%2F&d=?#<\xC3\xA9> odd/copy +% odd/empty ");
    assert_ok(store_remove(s, &keys));
    assert_owned_equal(list(s, (store_query){.prefix = ""}), "");
}

/* Google joins 32 objects at a time, so the largest of these takes three levels. */
TEST(any_number_of_pieces_are_joined_in_order)
{
    static const unsigned counts[] = {0, 1, 32, 33, 1025};
    store *s = *state;
    const char *most = getenv("CONTRACT_TINY_PIECES");
    for (size_t i = 0; most && i < COUNT_OF(counts) && counts[i] <= strtoul(most, NULL, 10); i++) {
        AUTO_BUF buf expected = {0};
        multipart *m = NULL;
        label key = label_of("of-%u", counts[i]);
        assert_ok(multipart_begin(s, key.text, 4, &m));
        for (unsigned number = 0; number < counts[i]; number++) {
            label piece = label_of("%04u", number);
            buf_puts(&expected, piece.text);
            assert_ok(multipart_send(m, number, &(struct iovec){piece.text, 4}, 1));
        }
        assert_ok(multipart_commit(m, counts[i]));
        multipart_free(m);
        assert_owned_equal(read_range(s, key.text, 0, STORE_TO_END), buf_text(&expected));
    }
}

/* Each key's contents, newest first, with "-" for the deletion that ended it. */
static char *contents_by_age(store *s, store_versions *versions)
{
    buf text = {0};
    store_versions_free(versions);
    assert_ok(store_list_versions(s, &(store_query){.prefix = "v/", .start_after = "v/a"}, versions));
    VEC_EACH (version, versions) {
        if (version->is_current)
            buf_printf(&text, "%s%s:", text.length ? " " : "", version->key);
        if (!version->is_deletion)
            assert_ok(
                store_read_version(s, version, 0, STORE_TO_END, collector_sink(&(collector){&text, MIB})));
        else if (version->is_current)
            buf_putc(&text, '-');
    }
    return buf_take(&text);
}

TEST(versions_are_listed_read_revived_and_removed)
{
    store *s = *state;
    AUTO_VERSIONS store_versions versions = {0};
    if (!getenv("CONTRACT_VERSIONS"))
        return;
    for (const char *step = "a0b1c3b2c4"; *step; step += 2)
        assert_ok(store_replace(s, label_of("v/%c", step[0]).text, step + 1, 1));
    assert_ok(store_remove_one(s, "v/c"));
    assert_owned_equal(contents_by_age(s, &versions), "v/b:21 v/c:-43");
    store_protection protection;
    assert_ok(store_read_protection(s, &protection));
    assert_int_equal(protection.keeps_versions, BUCKET_YES);

    assert_ok(store_revive_version(s, VEC_LAST(&versions)));
    assert_owned_equal(read_range(s, "v/c", 0, STORE_TO_END), "3");
    for (int repeat = 0; repeat < 2; repeat++)
        assert_ok(store_remove_version(s, &versions.items[1]));
    assert_fails(ERR_NOT_FOUND, store_read_version(s, &versions.items[1], 0, 1, trimmer_sink(&(trimmer){0})));
    assert_owned_equal(contents_by_age(s, &versions), "v/b:2 v/c:343");
    assert_ok(store_remove_version(s, &versions.items[0]));
    assert_owned_equal(contents_by_age(s, &versions), "v/c:343");
}

/* An argument is a pattern for the tests to run. */
int main(int argc, char **argv)
{
    if (argc > 1)
        cmocka_set_test_filter(argv[1]);
    const struct CMUnitTest tests[] = {
        store_test(objects_are_created_once_read_by_range_and_removed),
        store_test(one_of_many_racing_writers_wins),
        store_test(listings_are_in_byte_order_from_any_start_with_any_limit),
        store_test(more_keys_than_a_page_holds_are_listed_and_removed),
        store_test(parts_become_an_object_at_the_commit_unless_another_came_first),
        store_test(any_name_and_an_empty_object_are_kept_copied_and_removed),
        store_test(any_number_of_pieces_are_joined_in_order),
        store_test(versions_are_listed_read_revived_and_removed),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
