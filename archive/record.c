#include "archive/record.h"

err *record_get(store *s, const char *key, size_t limit, json_t **out)
{
    AUTO_BUF buf text = {0};
    *out = NULL;
    TRY(store_get(s, key, limit, &text));
    return store_name_object(s, key, json_parse(&text, out));
}

err *record_get_fresh(store *s, const char *key, size_t limit, json_t **out)
{
    store_forget_cached(s, key);
    return record_get(s, key, limit, out);
}

void record_print(const json_t *record, record_layout layout, buf *out)
{
    json_print(record, layout == RECORD_COMPACT ? 0 : 2, out);
    if (layout == RECORD_INDENTED_WITH_NEWLINE)
        buf_putc(out, '\n');
}

err *record_create(store *s, const char *key, const json_t *record, record_layout layout)
{
    AUTO_BUF buf text = {0};
    record_print(record, layout, &text);
    return store_create_bytes(s, key, text.data, text.length);
}

err *record_replace(store *s, const char *key, const json_t *record, record_layout layout)
{
    AUTO_BUF buf text = {0};
    record_print(record, layout, &text);
    return store_replace(s, key, text.data, text.length);
}
