#include "cmd/settings/other_archives.h"

#include <string.h>

#include "archive/mirror_list.h"
#include "base/text.h"

static err *normalise_place(named_place *p)
{
    static const option as_location = {"mirrors", 0, OPTION_LOCATION};
    AUTO_STRINGS strings owner = {0};
    const char *location = NULL;
    /* The text is stored in the archive and read by hooks, whose working directory is another. */
    if (!strchr("/~", *p->place) && !strchr(p->place, ':'))
        return err_hint(err_new(ERR_INVALID, "\"%s\" is a relative path", p->place),
                        "write an address such as s3://bucket/path, or a path that starts with /");
    TRY(option_store(&as_location, p->place, &location, &owner));
    str_replace(&p->place, str_copy(location));
    return NULL;
}

err *mirrors_normalise(const char *text, char **out)
{
    AUTO_NAMED_PLACES named_places places = {0};
    AUTO_NAMED_PLACES named_places again = {0};
    TRY(named_places_parse(text, &places));
    VEC_EACH (p, &places)
        TRY(normalise_place(p));
    AUTO_FREE char *normal = named_places_text(&places);
    TRY(named_places_parse(normal, &again));
    *out = str_copy(normal);
    return NULL;
}

static bool file_speaks_of_keys(const settings *s)
{
    size_t start = offsetof(settings_values, archive.encryption);
    for (const option *o = settings_table; o->name; o++)
        if (o->offset >= start && o->offset < start + sizeof(keyring_config) &&
            settings_text_from(s, o->name, FROM_FILE))
            return true;
    return false;
}

static void free_settings(void *loaded)
{
    settings_free(loaded);
    free(loaded);
}

/* A file that names no key must not leave in the clear what the first archive encrypts. */
static err *read_mirror_settings(const char *file, const archive_config *first, archive_config *out,
                                 void **loaded)
{
    settings *s = NEW(settings);
    settings_init(s);
    *loaded = s;
    TRY(settings_load_other(s, file));
    *out = s->values.archive;
    if (out->branch && *out->branch)
        return err_new(ERR_INVALID, "\"%s\" names a branch, but a mirror is a whole archive", file);
    if (!file_speaks_of_keys(s))
        out->encryption = first->encryption;
    EACH_POLICY_ENTRY (entry)
        if (policy_entries_belong_together(entry, POLICY_KEEP_FULL))
            out->policy.own[entry] = settings_text_from(s, policy_entry_name(entry), FROM_FILE);
    return NULL;
}

void mirrors_attach_settings(settings *s)
{
    static const mirror_file_reader reader = {read_mirror_settings, free_settings};
    archive_config *config = &s->values.archive;
    const char *own = config->policy.own[POLICY_MIRRORS];
    AUTO_NAMED_PLACES named_places places = {0};
    config->mirrors.reader = &reader;
    config->mirrors.runtime_directory = s->values.worker.runtime_directory;
    err_free(named_places_parse(own ? own : config->policy.fallback[POLICY_MIRRORS], &places));
    VEC_EACH (p, &places)
        if (place_is_settings_file(p->place))
            strings_add(&s->content_files, str_copy(p->place));
}
