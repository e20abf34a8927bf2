/* Tar headers, as other programs will read them. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <string.h>

#include "backup/format/tar.h"
#include "base/mem.h"

static uint64_t octal_at(const char *block, size_t offset)
{
    return strtoull(block + offset, NULL, 8);
}

static void assert_block(const char *block, char type)
{
    uint64_t sum = 0;
    for (size_t i = 0; i < TAR_BLOCK; i++)
        sum += i >= 148 && i < 156 ? ' ' : (unsigned char)block[i];
    assert_int_equal(octal_at(block, 148), sum);
    assert_int_equal(block[156], type);
    assert_memory_equal(block + 257, "ustar\00000", 8);
}

static void a_plain_entry_takes_one_block(void **state)
{
    (void)state;
    AUTO_BUF buf out = {0};
    tar_append_header(&out, &(tar_entry){"/base/\xff", false, 04640, 8 * GIB - 1, 1700000000});
    tar_append_header(&out, &(tar_entry){"/base", true, 0700, 0, -5});
    assert_int_equal(out.length, 2 * TAR_BLOCK);
    assert_block(out.data, '0');
    assert_string_equal(out.data, "/base/\xff");
    assert_int_equal(octal_at(out.data, 100), 0640);
    assert_int_equal(octal_at(out.data, 124), 8 * GIB - 1);
    assert_int_equal(octal_at(out.data, 136), 1700000000);
    assert_block(out.data + TAR_BLOCK, '5');
    assert_int_equal(octal_at(out.data + TAR_BLOCK, 136), 0);
}

/* Among these are the lengths at which a record's length gains a digit. */
static void names_of_every_length_are_whole(void **state)
{
    (void)state;
    AUTO_BUF buf name = {0};
    while (name.length < 4095) {
        AUTO_BUF buf out = {0};
        buf_putc(&name, (char)('a' + name.length % 26));
        tar_append_header(&out, &(tar_entry){.name = name.data});
        assert_block(out.data + out.length - TAR_BLOCK, '0');
        if (name.length <= 100) {
            assert_int_equal(out.length, TAR_BLOCK);
            assert_memory_equal(out.data, name.data, name.length);
            continue;
        }
        uint64_t length = octal_at(out.data, 124);
        AUTO_FREE char *record = str_format("%u path=%s\n", (unsigned)length, name.data);
        assert_block(out.data, 'x');
        assert_int_equal(strlen(record), length);
        assert_memory_equal(out.data + TAR_BLOCK, record, length);
        assert_int_equal(out.length, round_up(length, TAR_BLOCK) + TAR_BLOCK + TAR_BLOCK);
    }
}

static void a_size_of_8_gib_needs_a_record(void **state)
{
    (void)state;
    AUTO_BUF buf out = {0};
    tar_append_header(&out, &(tar_entry){.name = "big", .size = 8 * GIB});
    assert_int_equal(out.length, 3 * TAR_BLOCK);
    assert_block(out.data, 'x');
    assert_string_equal(out.data + TAR_BLOCK, "19 size=8589934592\n");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_plain_entry_takes_one_block),
        cmocka_unit_test(names_of_every_length_are_whole),
        cmocka_unit_test(a_size_of_8_gib_needs_a_record),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
