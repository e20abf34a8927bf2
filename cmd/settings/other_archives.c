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

static const char *const keys_to_write_with[] = {
    "libsodium-key", "libsodium-key-path", "pgp-key", "pgp-key-path", "gpg-key-id", "cse-kms-id", NULL};

bool setting_is_key_to_write_with(const option *o)
{
    return text_among(o->name, keys_to_write_with);
}

/*
 * A file that names no key to write with must not leave in the clear what the first archive encrypts,
 * whatever else it says of keys. One that names such a key must get it, though the environment has the first
 * archive's, whose kind may outrank it.
 */
static void choose_keys(const settings *s, const keyring_config *first, keyring_config *out)
{
    bool has_own = false;
    for (const char *const *name = keys_to_write_with; *name; name++)
        has_own |= settings_text_from(s, *name, FROM_FILE) != NULL;
    for (const option *o = settings_table; o->name; o++) {
        size_t at = o->offset - offsetof(settings_values, archive.encryption);
        size_t size = o->type == OPTION_SWITCH ? sizeof(bool) : sizeof(const char *);
        if (at >= sizeof *out)
            continue;
        bool is_in_file = settings_text_from(s, o->name, FROM_FILE) != NULL;
        if (!has_own && (!is_in_file || text_equal(o->name, "libsodium-key-transform")))
            memcpy((char *)out + at, (const char *)first + at, size);
        if (has_own && !is_in_file &&
            (setting_is_key_to_write_with(o) || text_equal(o->name, "local-key-path")))
            memset((char *)out + at, 0, size);
    }
}

static void free_settings(void *loaded)
{
    settings_free(loaded);
    free(loaded);
}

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
    choose_keys(s, &first->encryption, &out->encryption);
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
