#include "cmd/settings/fill_settings.h"

#include "cmd/settings/config_file.h"

typedef struct {
    strings replaced;
    buf text;
} rewriting;

static err *keep_unless_replaced(void *context, const char *key, const char *value, unsigned line)
{
    (void)line;
    rewriting *r = context;
    if (value && !strings_contain(&r->replaced, key))
        config_file_append(&r->text, key, value);
    return NULL;
}

err *fill_settings_add_flags(const settings *s, unsigned groups, buf *text, bool *changed)
{
    rewriting r = {0};
    for (const option *o = settings_table; o->name; o++) {
        const char *flag = settings_text_from(s, o->name, FROM_FLAG);
        if (flag && (o->groups & groups)) {
            strings_add(&r.replaced, str_copy(o->name));
            config_file_append(&r.text, o->name, flag);
        }
    }
    *changed = r.replaced.count > 0;
    err *e = *changed ? config_file_parse(text, keep_unless_replaced, &r) : NULL;
    if (*changed && !e) {
        buf_truncate(text, 0);
        buf_append(text, r.text.data, r.text.length);
    }
    strings_free(&r.replaced);
    buf_free(&r.text);
    return e;
}

err *fill_settings_read(const char *file, settings_user use, const char *data_directory)
{
    settings s;
    settings_init(&s);
    err *e = settings_load_other(&s, file);
    if (!e)
        e = use(&s.values.archive, data_directory);
    settings_free(&s);
    return e;
}
