/*
 * As in WAL-G, a failover storage has the archive's own settings except for those of the store that its entry
 * gives. Keys and compression are the archive's, whatever the entry says.
 */
#include "cmd/settings/failover_storages.h"

#include <ctype.h>
#include <string.h>

#include "archive/mirror_list.h"
#include "base/json.h"
#include "base/path.h"
#include "base/text.h"
#include "cmd/settings/other_archives.h"
#include "cmd/settings/setting_names.h"

#define FORM_HINT "write it as {\"NAME\": {\"WALG_S3_PREFIX\": \"s3://bucket/path\"}}"

static bool is_of_store(const option *o)
{
    size_t start = offsetof(settings_values, archive.store);
    return o->offset >= start && o->offset < start + sizeof(store_config);
}

/* The settings free it, along with their strings. */
static void *allocate_in(settings *s, size_t count, size_t size)
{
    strings_add(&s->owned, mem_zeroed(count, size));
    return *VEC_LAST(&s->owned);
}

/* A key from the entry must never be paired with the archive's secret or token. */
static void forget_key_pair(settings_values *values)
{
    for (const option *o = settings_table; o->name; o++)
        if (o->groups & SETTINGS_KEY_PAIR)
            *(const char **)((char *)values + o->offset) = NULL;
}

typedef struct {
    settings *settings;
    settings_values values;
    const char *location_key;
    bool has_own_keys;
} entry_reader;

static err *read_setting(entry_reader *r, const char *key, const json_t *value)
{
    unsigned rank = 0;
    const option *o = setting_by_name(key, &rank);
    AUTO_BUF buf text = {0};
    if (json_is_object(value) || json_is_array(value))
        return err_new(ERR_INVALID, "%s is a list or a mapping, not one value", key);
    if (json_is_string(value))
        buf_puts(&text, json_string_value(value));
    else if (!json_is_null(value))
        json_print(value, 0, &text);
    if (text.length > 0 && o && setting_is_key_to_write_with(o) &&
        !keyring_kind_to_write(&r->values.archive.encryption))
        return err_hint(
            err_new(ERR_INVALID, "%s would encrypt nothing, since all storages use the archive's key", key),
            "set it for the archive itself");
    if (text.length == 0 || !o || !is_of_store(o))
        return o || text.length == 0 ? NULL : setting_refuse_unknown(key, FROM_FILE);
    if (o->type == OPTION_LOCATION && r->location_key)
        return err_new(ERR_INVALID, "%s and %s both give its address", r->location_key, key);
    if (o->type == OPTION_LOCATION && !strchr("/~", *text.data) && !strchr(text.data, ':'))
        return err_new(ERR_INVALID, "%s is a relative path", key);
    if (o->type == OPTION_LOCATION)
        r->location_key = key;
    if ((o->groups & SETTINGS_KEY_PAIR) && !r->has_own_keys)
        forget_key_pair(&r->values);
    r->has_own_keys |= (o->groups & SETTINGS_KEY_PAIR) != 0;
    if (o->groups & SETTINGS_CONTENT)
        strings_add(&r->settings->content_files, str_copy(text.data));
    return err_wrap(option_store(o, text.data, &r->values, &r->settings->owned), "%s", key);
}

/* A server's saved settings lack the storage prefix, so it goes into the entry's address, under our name. */
static void apply_storage_prefix(entry_reader *r, json_t *entry)
{
    settings *s = r->settings;
    const char *prefix = settings_text_from(s, "storage-prefix", FROM_FLAG);
    prefix = prefix ? prefix : settings_text_without_flag(s, "storage-prefix");
    if (!prefix)
        return;
    AUTO_FREE char *rooted = str_format("/%s", prefix);
    AUTO_FREE char *ending = path_absolute(rooted);
    const char **location = &r->values.archive.store.location;
    if (!ending[1] || (text_equal(r->location_key, "archive") && text_ends_with(*location, ending)))
        return;
    strings_add(&s->owned, str_format("%s%s", *location, ending));
    *location = *VEC_LAST(&s->owned);
    json_object_del(entry, r->location_key);
    json_object_set_new(entry, "archive", json_text(*location));
}

static err *read_entry(settings *s, json_t *entry, archive_config *out)
{
    entry_reader r = {s, s->values};
    const char *key;
    json_t *value;
    if (!json_is_object(entry))
        return err_hint(err_new(ERR_INVALID, "it is not a mapping of settings"), FORM_HINT);
    json_object_foreach (entry, key, value)
        TRY(read_setting(&r, key, value));
    if (!r.location_key)
        return err_hint(err_new(ERR_INVALID, "it has no address"), FORM_HINT);
    apply_storage_prefix(&r, entry);
    *out = r.values.archive;
    out->mirrors.is_alone = true;
    return NULL;
}

/* WAL-G reads the names in lower case. */
static err *take_name(settings *s, const char *typed, const failover_storage *earlier, size_t count,
                      const char **out)
{
    char *name = str_copy(typed);
    strings_add(&s->owned, name);
    for (char *c = name; *c; c++)
        *c = (char)tolower((unsigned char)*c);
    *out = name;
    if (!text_consists_of(name, TEXT_ALPHANUMERIC "_-. ") || text_equal(name, FIRST_ARCHIVE_NAME) ||
        text_equal(name, "all"))
        return err_hint(err_new(ERR_INVALID, "storage number %zu has a name that cannot be used", count + 1),
                        "use letters, digits, hyphens and underscores, but not \"default\" or \"all\"");
    for (size_t i = 0; i < count; i++)
        if (text_equal(earlier[i].name, name))
            return err_new(ERR_INVALID, "two storages are named %s", name);
    return NULL;
}

static int compare_names(const void *a, const void *b)
{
    return strcmp(((const failover_storage *)a)->name, ((const failover_storage *)b)->name);
}

static err *attach(settings *s, json_t *entries)
{
    size_t total = json_object_size(entries), count = 0;
    if (!json_is_object(entries))
        return err_hint(err_new(ERR_INVALID, "it is not a mapping"), FORM_HINT);
    if (total > MOST_MIRRORS)
        return err_new(ERR_INVALID, "there can be at most %d storages", MOST_MIRRORS);
    failover_storage *storages = allocate_in(s, total + 1, sizeof(failover_storage));
    archive_config *configs = allocate_in(s, total + 1, sizeof(archive_config));
    const char *name;
    json_t *entry;
    json_object_foreach (entries, name, entry) {
        TRY(take_name(s, name, storages, count, &storages[count].name));
        TRY(err_wrap(read_entry(s, entry, &configs[count]), "%s", storages[count].name));
        storages[count].config = &configs[count];
        count++;
    }
    qsort(storages, count, sizeof *storages, compare_names);
    s->values.archive.mirrors.failover = storages;
    s->values.archive.mirrors.failover_count = count;
    return NULL;
}

err *failover_storages_attach(settings *s)
{
    AUTO_BUF buf text = {0}, saved = {0};
    AUTO_JSON json_t *entries = NULL;
    if (!s->values.archive.mirrors.failover_text)
        return NULL;
    buf_puts(&text, s->values.archive.mirrors.failover_text);
    err *e = err_hint(err_as(ERR_INVALID, json_parse(&text, &entries)), FORM_HINT);
    const setting_choice *given = setting_choice_of(s, "failover-storages");
    e = err_wrap(e ? e : attach(s, entries), "%s", given->origin);
    TRY(given->source == FROM_FILE ? err_wrap(e, "\"%s\"", s->file) : e);
    json_print(entries, 0, &saved);
    settings_replace(s, "failover-storages", buf_text(&saved));
    return NULL;
}
