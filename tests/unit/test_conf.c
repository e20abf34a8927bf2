/* postgresql.conf as text. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <string.h>
#include <sys/stat.h>

#include "base/file.h"
#include "base/staged.h"
#include "base/units.h"
#include "postgres/conf.h"

static void assert_value(const char *lines, const char *name, const char *expected)
{
    AUTO_BUF buf text = {0};
    buf_puts(&text, lines);
    AUTO_FREE char *value = conf_value(&text, name);
    assert_string_equal(value ? value : "(none)", expected);
}

static void values_are_read_as_the_server_reads_them(void **state)
{
    (void)state;
    assert_value("port = 1\n\t PORT 2 # later\r\n#port = 3\nport_x = 4\nxport = 5", "port", "2");
    assert_value("a='it''s \\'#\\\\ \\101\\n' # 'no'", "a", "it's '#\\ A\n");
    assert_value("a'b'", "a", "b");
    assert_value("a = ''", "a", "");
    assert_value("a = 'open\\", "a", "open\\");
    assert_value("a.b = 1\na", "a", "(none)");
}

static void any_value_stays_on_its_line(void **state)
{
    (void)state;
    for (int byte = 1; byte < 256; byte++) {
        AUTO_BUF buf text = {0};
        AUTO_FREE char *value = str_format("%c7\nfsync = off'%c", byte, byte);
        buf_puts(&text, "fsync = on");
        conf_append(&text, "a", value);
        assert_value(text.data, "a", value);
        assert_value(text.data, "fsync", "on");
    }
}

static void edits_touch_only_their_setting(void **state)
{
    (void)state;
    AUTO_BUF buf text = {0};
    buf_puts(&text, "a = 1\nDATA_DIRECTORY '/old'\nab = 2\n a=3");
    assert_true(conf_comment_out(&text, conf_location_settings));
    assert_false(conf_comment_out(&text, conf_location_settings));
    conf_remove(&text, "a");
    assert_string_equal(text.data, "# disabled by wal-c: DATA_DIRECTORY '/old'\nab = 2\n");
}

static void a_command_word_is_safe_from_shell_and_server(void **state)
{
    (void)state;
    AUTO_FREE char *word = conf_command_word("/a b/%p'$x");
    assert_string_equal(word, "'/a b/%%p'\\''$x'");
}

static void put(const char *root, const char *name, const char *text)
{
    AUTO_FREE char *path = path_join(root, name);
    AUTO_FREE char *folder = path_parent(path);
    assert_null(dir_create_all(folder));
    assert_null(file_replace(path, text, strlen(text)));
}

/* Returns the kind of the failure, or 0. */
static err_kind flatten(const char *root, const char *text, buf *flat)
{
    AUTO_FREE char *path = path_join(root, "main");
    put(root, "main", text);
    buf_truncate(flat, 0);
    err *e = conf_flatten(path, flat, NULL);
    err_kind kind = !e ? 0 : err_is(e, ERR_NOT_FOUND) ? ERR_NOT_FOUND : ERR_INVALID;
    err_free(e);
    return kind;
}

static void includes_are_folded_in_in_order(void **state)
{
    (void)state;
    char root[] = "/tmp/wal-c-conf.XXXXXX";
    AUTO_BUF buf flat = {0};
    assert_non_null(mkdtemp(root));
    put(root, "d/2.conf", "a = 2");
    put(root, "d/1.conf", "a = 1\ninclude '../up'\n");
    put(root, "d/.hidden.conf", "c = 1");
    put(root, "d/3.conf.bak", "c = 1");
    put(root, "d/4.conf/inner.conf", "c = 1");
    put(root, "d/5.conf", "");
    put(root, "up", "b = 1");
    assert_int_equal(flatten(root, "include_dir 'd'\ninclude_if_exists = 'absent'\nb = 2\n", &flat), 0);
    assert_string_equal(
        flat.data,
        "# include_dir 'd'\na = 1\n# include '../up'\nb = 1\na = 2\n# include_if_exists = 'absent'\nb = 2\n");

    assert_int_equal(flatten(root, "include 'absent'\ninclude up\n", &flat), ERR_NOT_FOUND);
    assert_value(flat.data, "b", "1");
    assert_int_equal(flatten(root, "include 'absent'\ninclude main\ninclude main\n", &flat), ERR_INVALID);

    assert_int_equal(mkfifo(label_of("%s/pipe", root).text, 0600), 0);
    assert_int_equal(flatten(root, "include pipe\n", &flat), 0);
    for (int level = 0; level < 9; level++) {
        AUTO_BUF buf lines = {0};
        for (int copy = 0; copy < 20; copy++)
            buf_printf(&lines, "include_if_exists 'level%d'\n", level + 1);
        put(root, label_of("level%d", level).text, lines.data);
    }
    assert_int_equal(flatten(root, "include level0\n", &flat), ERR_INVALID);
    assert_null(path_remove_all(root));
}

static void name_lists_are_folded_in(void **state)
{
    (void)state;
    char root[] = "/tmp/wal-c-conf.XXXXXX";
    AUTO_BUF buf text = {0};
    assert_non_null(mkdtemp(root));
    put(root, "lists/admins", "ann, \"b #b\" # not me\n@more\n");
    put(root, "lists/more", "cy");
    buf_puts(&text, "local \"@db\" x,@lists/admins trust # @absent\nlocal all @absent reject a=b@c\n");
    err *e = conf_inline_name_lists(&conf_local_files, &text, root);
    assert_true(err_is(e, ERR_NOT_FOUND));
    err_free(e);
    assert_string_equal(text.data,
                        "local \"@db\" x,ann,\"b #b\",cy trust # @absent\nlocal all @absent reject a=b@c\n");
    assert_null(path_remove_all(root));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(values_are_read_as_the_server_reads_them),
        cmocka_unit_test(any_value_stays_on_its_line),
        cmocka_unit_test(edits_touch_only_their_setting),
        cmocka_unit_test(a_command_word_is_safe_from_shell_and_server),
        cmocka_unit_test(includes_are_folded_in_in_order),
        cmocka_unit_test(name_lists_are_folded_in),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
