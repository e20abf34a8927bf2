#include "backup/catalog/user_data.h"

#include <string.h>

/* What Linux lets one argument or variable hold. A sentinel with this much is still within JSON's limits. */
#define USER_DATA_LIMIT (128 * KIB)

/* jansson limits the depth of nesting, and the sentinel adds one level around the user data. */
static bool fits_in_sentinel(const char *text)
{
    AUTO_BUF buf nested = {0};
    AUTO_JSON json_t *parsed = NULL;
    buf_printf(&nested, "[%s]", text);
    return err_succeeded(json_parse(&nested, &parsed));
}

err *user_data_parse(const char *text, json_t **out)
{
    AUTO_BUF buf copy = {0};
    *out = NULL;
    if (!text || !*text)
        return NULL;
    if (strlen(text) > USER_DATA_LIMIT)
        return err_new(ERR_INVALID, "the user data is longer than the limit of 128 KiB");
    buf_puts(&copy, text);
    AUTO_JSON json_t *data = NULL;
    TRY(err_hint(err_wrap(err_as(ERR_INVALID, json_parse(&copy, &data)), "the user data is not JSON"),
                 "a plain string needs double quotes around it"));
    if (!fits_in_sentinel(text))
        return err_new(ERR_INVALID, "the user data is nested too deeply");
    *out = json_incref(data);
    return NULL;
}

/* To WAL-G, 4 and 4.0 are one number. NULL stays NULL, which equals nothing. */
static json_t *comparable(const json_t *value)
{
    AUTO_BUF buf text = {0};
    if (value)
        json_print(value, 0, &text);
    return json_loads(buf_text(&text), JSON_DECODE_ANY | JSON_DECODE_INT_AS_REAL, NULL);
}

err *user_data_find_name(archive *a, const char *text, char **name)
{
    AUTO_JSON json_t *given = NULL;
    AUTO_BACKUP_LISTING backup_listing backups = {0};
    AUTO_STRINGS strings matches = {0};
    TRY(user_data_parse(text, &given));
    AUTO_JSON json_t *wanted = comparable(given);
    TRY(catalog_list(a, true, &backups));
    VEC_EACH (backup, &backups) {
        AUTO_JSON json_t *stored = comparable(json_object_get(backup->metadata, "user_data"));
        if (json_equal(stored, wanted))
            strings_add(&matches, str_copy(backup->name));
    }
    if (matches.count == 0)
        return err_hint(err_new(ERR_NOT_FOUND, "no backup has this user data"),
                        "`wal-c backup-list --detail --json` shows the backups");
    AUTO_FREE char *list = strings_join(&matches, ", ");
    if (matches.count > 1)
        return err_hint(err_new(ERR_INVALID, "several backups have this user data: %s", list),
                        "name one of them");
    *name = str_copy(matches.items[0]);
    return NULL;
}
