#include "archive/mirror_list.h"

#include <string.h>
#include <sys/stat.h>

#include "base/path.h"
#include "base/text.h"

#define NAME_CHARACTERS TEXT_ALPHANUMERIC "_-"

static const char *settings_extension(const char *place)
{
    static const char *const extensions[] = {".conf", ".json", ".yaml", ".yml", ".env", NULL};
    const char *extension = strrchr(place, '.');
    return extension && !strstr(place, "://") && text_among(extension, extensions) ? extension : NULL;
}

bool place_is_settings_file(const char *place)
{
    struct stat status;
    if (*place != '/')
        return false;
    return stat(place, &status) == 0 ? !S_ISDIR(status.st_mode) : settings_extension(place) != NULL;
}

static bool can_be_name(const char *name)
{
    return text_consists_of(name, NAME_CHARACTERS) && strlen(name) <= LONGEST_MIRROR_NAME &&
           !text_equal(name, FIRST_ARCHIVE_NAME) && !text_equal(name, "all");
}

/* It goes by the text alone, so that every host gives a mirror the same name. */
static char *usual_name(const char *place, const named_places *earlier)
{
    const char *file = path_base(place), *extension = settings_extension(file);
    AUTO_FREE char *stem = str_copy_n(file, extension ? (size_t)(extension - file) : 0);
    bool will_do = can_be_name(stem) && !named_places_find(earlier, stem);
    return will_do ? str_copy(stem) : str_format("mirror%zu", earlier->count + 1);
}

static err *add_place(char *item, named_places *out)
{
    size_t length = strspn(item, NAME_CHARACTERS);
    bool is_named = item[length] == '=';
    const char *place = is_named ? text_trim(item + length + 1) : item;
    AUTO_FREE char *name = is_named ? str_copy_n(item, length) : usual_name(place, out);
    if (!*place)
        return err_new(ERR_INVALID, "mirror number %zu has no place", out->count + 1);
    if (!can_be_name(name))
        return err_hint(
            err_new(ERR_INVALID, "\"%s\" cannot name a mirror", name),
            "use up to %d letters, digits, hyphens and underscores, but not \"default\" or \"all\"",
            LONGEST_MIRROR_NAME);
    if (out->count == MOST_MIRRORS)
        return err_new(ERR_INVALID, "there can be at most %d mirrors", MOST_MIRRORS);
    VEC_EACH (earlier, out)
        if (text_equal(earlier->name, name) || text_equal(earlier->place, place))
            return err_new(ERR_INVALID, "mirror number %zu has the name or the place of %s", out->count + 1,
                           earlier->name);
    VEC_PUSH(out, (named_place){str_copy(name), str_copy(place)});
    return NULL;
}

err *named_places_parse(const char *text, named_places *out)
{
    if (!text || text_equal(text, NO_MIRRORS))
        return NULL;
    AUTO_FREE char *copy = str_copy(text);
    for (char *cursor = copy, *item; (item = strsep(&cursor, ","));)
        TRY(add_place(text_trim(item), out));
    return NULL;
}

char *named_places_text(const named_places *places)
{
    AUTO_STRINGS strings items = {0};
    VEC_EACH (p, places) {
        AUTO_FREE char *usual = usual_name(p->place, &(named_places){places->items, items.count});
        /* Without its name, a place such as "a=b" or "none" would be read as something else. */
        bool is_plain = text_equal(usual, p->name) && p->place[strspn(p->place, NAME_CHARACTERS)] != '=' &&
                        !text_equal(p->place, NO_MIRRORS);
        strings_add(&items, is_plain ? str_copy(p->place) : str_format("%s=%s", p->name, p->place));
    }
    return items.count ? strings_join(&items, ",") : str_copy(NO_MIRRORS);
}

const named_place *named_places_find(const named_places *places, const char *name)
{
    VEC_EACH (p, places)
        if (text_equal(p->name, name))
            return p;
    return NULL;
}

void named_places_free(named_places *places)
{
    VEC_EACH (p, places) {
        free(p->name);
        free(p->place);
    }
    VEC_FREE(places);
}
