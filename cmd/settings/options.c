#include "cmd/settings/options.h"

#include <inttypes.h>
#include <limits.h>
#include <string.h>

#include "base/file.h"
#include "base/process.h"
#include "base/text.h"
#include "base/units.h"
#include "cmd/settings/other_archives.h"
#include "storage/store.h"

/* No shell has expanded "~" in a file, or after "=". */
static char *absolute(const char *path)
{
    AUTO_FREE char *home = text_starts_with(path, "~/") ? process_home() : NULL;
    AUTO_FREE char *expanded = home ? path_join(home, path + 2) : str_copy(path);
    return path_absolute(expanded);
}

static err *normalise_location(const char *text, char **out)
{
    if (text_starts_with(text, "file://")) {
        *out = absolute(text + (text_starts_with(text, "file://localhost/") ? 16 : 7));
        return NULL;
    }
    TRY(store_normalise_url(text, out));
    if (!*out)
        *out = absolute(text);
    return NULL;
}

static err *normalise_choice(const option *o, const char *text, char **out)
{
    AUTO_FREE char *choices = str_format("|%s|", o->value);
    AUTO_FREE char *wanted = str_format("|%s|", text);
    const char *found = strchr(text, '|') ? NULL : strcasestr(choices, wanted);
    if (!found)
        return err_new(ERR_INVALID, "\"%s\" is not one of %s", text, o->value);
    *out = str_copy_n(found + 1, strlen(text));
    return NULL;
}

static err *store_text(const option *o, const char *text, const char **field, strings *owner)
{
    char *value = NULL;
    if (!*text && o->type != OPTION_TEXT)
        return err_new(ERR_INVALID, "it is empty; is a shell variable not set?");
    if (o->type == OPTION_LOCATION)
        TRY(normalise_location(text, &value));
    else if (o->type == OPTION_MIRRORS)
        TRY(mirrors_normalise(text, &value));
    else if (o->type == OPTION_CHOICE)
        TRY(normalise_choice(o, text, &value));
    else
        value = o->type == OPTION_PATH ? absolute(text) : str_copy(text);
    strings_add(owner, value);
    if (o->type == OPTION_PATH && *value != '/')
        return err_hint(err_new(ERR_INVALID, "\"%s\" is relative, and the working directory is gone", text),
                        "change to another directory, or give the whole path");
    *field = value;
    return NULL;
}

static err *store_number(const option *o, const char *text, unsigned *field)
{
    uint64_t value = 0, max = o->max ? o->max : UINT_MAX;
    TRY(parse_number(text, &value));
    if (value < o->min || value > max)
        return err_new(ERR_INVALID, "%s is not between %" PRIu64 " and %" PRIu64, text, o->min, max);
    *field = (unsigned)value;
    return NULL;
}

static err *store_size(const option *o, const char *text, uint64_t *field)
{
    TRY(parse_size(text, field));
    if (*field >= o->min)
        return NULL;
    return err_new(ERR_INVALID, "%s is less than the minimum of %s", format_size(*field).text,
                   format_size(o->min).text);
}

err *option_store(const option *o, const char *text, void *fields, strings *owner)
{
    void *field = (char *)fields + o->offset;
    switch (o->type) {
    case OPTION_SWITCH:
        return parse_switch(text, field);
    case OPTION_NUMBER:
        return store_number(o, text, field);
    case OPTION_SIZE:
        return store_size(o, text, field);
    case OPTION_DURATION:
        return parse_duration(text, field);
    case OPTION_LIST:
        strings_add(field, str_copy(text));
        return NULL;
    default:
        return store_text(o, text, field, owner);
    }
}

const option *option_named(const option *table, const char *name)
{
    for (; table->name; table++)
        if (text_equal(table->name, name))
            return table;
    return NULL;
}

void options_free(const option *table, void *fields)
{
    for (; table->name; table++)
        if (table->type == OPTION_LIST)
            strings_free((strings *)((char *)fields + table->offset));
}

void suggest(const char *typed, const char *candidate, char **closest)
{
    size_t distance = text_distance(typed, candidate);
    if (distance <= 1 + strlen(candidate) / 5 && (!*closest || distance < text_distance(typed, *closest)))
        str_replace(closest, str_copy(candidate));
}
