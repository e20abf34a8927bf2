/* Reading and writing S3's XML. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "base/mem.h"
#include "storage/http/xml.h"

static err *parse(const char *text, xml **root)
{
    AUTO_BUF buf copy = {0};
    buf_puts(&copy, text);
    return xml_parse(&copy, root);
}

static void assert_refused(const char *text)
{
    xml *root = NULL;
    err *e = parse(text, &root);
    assert_true(err_is(e, ERR_CORRUPT));
    assert_null(root);
    err_free(e);
}

static void reads_padding_prefixes_and_entities(void **state)
{
    (void)state;
    AUTO_XML xml *root = NULL;
    assert_null(
        parse(" \n <?xml version=\"1.0\"?>  <s:List xmlns:s=\"x\"><Item><Key>&quot;a&#34; </Key></Item>"
              "<Other/><s:Item><Key/></s:Item></s:List>",
              &root));
    assert_string_equal(root->name, "List");
    const xml *item = xml_child(root, "Item");
    assert_string_equal(xml_text(item, "Key"), "\"a\" ");
    assert_string_equal(xml_text(xml_next(item), "Key"), "");
    assert_null(xml_next(xml_next(item)));
    assert_null(xml_text(root, "Key"));
}

static void refuses_every_truncation(void **state)
{
    (void)state;
    static const char whole[] = "<Error><Code>NoSuchKey</Code></Error>";
    for (size_t length = 0; length < sizeof whole - 1; length++) {
        AUTO_FREE char *start = str_copy_n(whole, length);
        assert_refused(start);
    }
}

static void refuses_what_could_exhaust_memory(void **state)
{
    (void)state;
    assert_refused("<!DOCTYPE a [<!ENTITY e \"x\">]><a>&e;</a>");
    AUTO_BUF buf deep = {0}, wide = {0};
    for (int i = 0; i < 200; i++)
        buf_puts(&deep, i < 100 ? "<a>" : "</a>");
    assert_refused(deep.data);
    buf_puts(&wide, "<a>");
    for (int i = 0; i < 200000; i++)
        buf_puts(&wide, "<b/>");
    buf_puts(&wide, "</a>");
    assert_refused(wide.data);
}

static void what_is_written_reads_back(void **state)
{
    (void)state;
    static const char key[] = "a&b <c>]]> \"\xC3\xA9\"\r\n";
    AUTO_BUF buf text = {0};
    xml_append_element(&text, "Key", key);
    AUTO_XML xml *root = NULL;
    assert_null(xml_parse(&text, &root));
    assert_string_equal(buf_text(&root->text), key);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(reads_padding_prefixes_and_entities),
        cmocka_unit_test(refuses_every_truncation),
        cmocka_unit_test(refuses_what_could_exhaust_memory),
        cmocka_unit_test(what_is_written_reads_back),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
