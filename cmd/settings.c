#include "cmd/settings.h"

#include <string.h>
#include <unistd.h>

#include "backup/format/layout.h"
#include "base/file.h"
#include "base/hash.h"
#include "base/log.h"
#include "base/process.h"
#include "cmd/config_file.h"
#include "cmd/setting_names.h"

#define SYSTEM_FILE "/etc/wal-c.conf"
#define FILE_VARIABLE "WALC_CONFIG"

static size_t setting_count(void)
{
    size_t count = 0;
    while (settings_table[count].name)
        count++;
    return count;
}

void settings_init(settings *s)
{
    *s = (settings){.chosen = mem_zeroed(setting_count(), sizeof(setting_choice))};
}

static void forget(setting_choice *choice)
{
    free(choice->text);
    free(choice->origin);
    *choice = (setting_choice){0};
}

/* Paths and URLs are kept as resolved, so that they mean the same in any working directory. */
static err *canonical_text(const option *o, const char *text, char **out)
{
    settings_values scratch = {0};
    AUTO_STRINGS strings owner = {0};
    TRY(option_store(o, text, &scratch, &owner));
    *out = str_copy(owner.count ? owner.items[0] : text);
    return NULL;
}

static err *choose(settings *s, const option *o, const char *text, setting_choice offer)
{
    setting_choice *choice = &s->chosen[o - settings_table];
    if (o->type == OPTION_LOCATION && offer.source != FROM_FLAG && !strchr("/~", *text) && !strchr(text, ':'))
        return err_hint(err_new(ERR_INVALID, "%s: \"%s\" is a relative path", offer.origin, text),
                        "write s3://bucket/path, or a directory that starts with /");
    AUTO_FREE char *canonical = NULL;
    TRY(err_wrap(canonical_text(o, text, &canonical), "%s", offer.origin));
    if (o->type == OPTION_LOCATION && offer.source == FROM_FILE)
        str_replace(&s->file_location, str_copy(canonical));
    bool same_standing = choice->text && choice->source == offer.source && choice->rank == offer.rank;
    if (same_standing && !text_equal(choice->text, canonical))
        return err_hint(err_new(ERR_INVALID, "%s and %s give the setting %s different values", choice->origin,
                                offer.origin, o->name),
                        "remove one of them");
    if (choice->text &&
        (choice->source > offer.source || (choice->source == offer.source && choice->rank <= offer.rank)))
        return NULL;
    forget(choice);
    *choice = (setting_choice){str_copy(canonical), offer.source, offer.rank, str_copy(offer.origin)};
    return NULL;
}

err *settings_choose_flag(settings *s, const option *o, const char *text)
{
    AUTO_FREE char *flag = str_format("--%s", o->name);
    if (!o->secret)
        return choose(s, o, text, (setting_choice){.source = FROM_FLAG, .origin = flag});
    AUTO_FREE char *variable = setting_variable(o);
    return err_hint(
        err_new(ERR_INVALID, "%s is not a flag, since every user can see a process's arguments", flag),
        "set the variable %s, or put it in the configuration file", variable);
}

/* NULL for the variables of other programs. */
static const option *setting_of_variable(const char *name, unsigned *rank)
{
    static const char *const prefixes[] = {"WALC_", "WALG_", "WALE_", "AWS_", "PG"};
    for (size_t i = 0; i < COUNT_OF(prefixes); i++)
        if (text_starts_with(name, prefixes[i]))
            return setting_by_name(name, rank);
    return NULL;
}

static err *read_variable(settings *s, const char *assignment)
{
    AUTO_FREE char *name = str_copy_n(assignment, strcspn(assignment, "="));
    AUTO_FREE char *copy = str_copy(assignment + MIN(strlen(name) + 1, strlen(assignment)));
    const char *value = text_trim(copy);
    unsigned rank = 0;
    const option *o = setting_of_variable(name, &rank);
    if (!*value || text_equal(name, FILE_VARIABLE))
        return NULL;
    if (o)
        return choose(s, o, value,
                      (setting_choice){.source = FROM_ENVIRONMENT, .rank = rank, .origin = name});
    bool meant_for_us = text_starts_with(name, "WALC_") || text_starts_with(name, "WALG_") ||
                        text_starts_with(name, "WALE_GPG") || text_starts_with(name, "WALE_S3_SSE");
    return meant_for_us ? setting_refuse_unknown(name) : NULL;
}

static err *read_file_line(void *context, const char *key, const char *value, unsigned line)
{
    settings *s = context;
    unsigned rank = 0;
    const option *o = setting_by_name(key, &rank);
    AUTO_FREE char *origin = str_format("%s on line %u", key, line);
    if (!*value)
        return NULL;
    /* Within one file, two names for one setting are a slip whichever they are. */
    if (o)
        return choose(s, o, value, (setting_choice){.source = FROM_FILE, .origin = origin});
    if (!session_reads_variable(key))
        return setting_refuse_unknown(key);
    config_file_append(&s->passed_on, key, value);
    return setenv(key, value, false) != 0 ? err_errno("set %s", key) : NULL;
}

static char *user_file(void)
{
    const char *base = getenv("XDG_CONFIG_HOME");
    AUTO_FREE char *home = process_home();
    if (base && *base == '/')
        return path_join(base, "wal-c/wal-c.conf");
    return home ? path_join(home, ".config/wal-c/wal-c.conf") : str_copy(SYSTEM_FILE);
}

/* The directory's own file comes first: the user's may well be another cluster's. */
static char *search_file(const settings_search *search)
{
    AUTO_STRINGS strings places = {0};
    if (search->data_directory && !search->may_be_new)
        strings_add(&places, path_join(search->data_directory, RESTORED_SETTINGS_FILE));
    strings_add(&places, user_file());
    strings_add(&places, str_copy(SYSTEM_FILE));
    VEC_EACH (place, &places)
        if (file_exists(*place))
            return path_absolute(*place);
    return user_file();
}

static err *read_file(settings *s, const settings_search *search)
{
    const char *named = search->file ? search->file : getenv(FILE_VARIABLE);
    named = named && *named ? named : NULL;
    s->file = named ? path_absolute(named) : search_file(search);
    if (!named && !file_exists(s->file))
        return NULL;
    AUTO_BUF buf text = {0};
    err *e = file_read_all(s->file, &text);
    if (e)
        return err_wrap(search->may_be_new ? err_ignore(ERR_NOT_FOUND, e) : e, "read the settings");
    return err_wrap(config_file_parse(&text, read_file_line, s), "\"%s\"", s->file);
}

static setting_choice *choice_of(const settings *s, const char *name)
{
    unsigned rank = 0;
    return &s->chosen[setting_by_name(name, &rank) - settings_table];
}

/* Higher wins. Our own variables count as a source above those of AWS. */
static unsigned standing(const setting_choice *choice)
{
    return 2 * (unsigned)choice->source + (choice->rank == 0);
}

static void unmix_key_pair(settings *s)
{
    unsigned best = 0;
    for (const option *o = settings_table; o->name; o++)
        if (o->groups & SETTINGS_KEY_PAIR)
            best = MAX(best, standing(&s->chosen[o - settings_table]));
    for (const option *o = settings_table; o->name; o++)
        if ((o->groups & SETTINGS_KEY_PAIR) && standing(&s->chosen[o - settings_table]) != best)
            forget(&s->chosen[o - settings_table]);
}

/* libpq would rank the saved address above a connection string that was typed just now. */
static void yield_to_connection_string(settings *s)
{
    static const char *const parts[] = {"host", "port", "username"};
    const setting_choice *database = choice_of(s, "dbname");
    for (size_t i = 0; i < COUNT_OF(parts) && session_is_connection_string(database->text); i++) {
        setting_choice *part = choice_of(s, parts[i]);
        if (part->rank == 0 && part->source < database->source)
            forget(part);
    }
}

static void apply_log_level(const char *name)
{
    log_set_level(text_equal(name, "debug") || text_equal(name, "devel") ? LOG_DEBUG
                  : text_equal(name, "warning")                          ? LOG_WARNING
                  : text_equal(name, "error")                            ? LOG_ERROR
                                                                         : LOG_INFO);
}

static err *fill_values(settings *s)
{
    AUTO_BUF buf fingerprint = {0};
    for (const option *o = settings_table; o->name; o++) {
        const setting_choice *choice = &s->chosen[o - settings_table];
        const char *text = choice->text ? choice->text : o->fallback;
        /* libpq ranks its own variables below a connection string, so it must be the one to read them. */
        bool left_to_libpq = (o->groups & SETTINGS_CONNECTION) && o->type == OPTION_TEXT && choice->rank > 0;
        if (text && !left_to_libpq)
            TRY(option_store(o, text, &s->values, &s->owned));
        if (text && !(o->groups & SETTINGS_CONNECTION) && !text_equal(o->name, "log-level"))
            config_file_append(&fingerprint, o->name, text);
    }
    s->values.worker.archive = &s->values.archive;
    s->values.worker.settings_hash = hash64(fingerprint.data, fingerprint.length, 0);
    apply_log_level(s->values.log_level);
    return NULL;
}

err *settings_load(settings *s, const settings_search *search)
{
    for (char **assignment = environ; *assignment; assignment++)
        TRY(read_variable(s, *assignment));
    settings_search widened = *search;
    if (!widened.data_directory)
        widened.data_directory = choice_of(s, "pgdata")->text;
    TRY(read_file(s, &widened));
    unmix_key_pair(s);
    yield_to_connection_string(s);
    return fill_values(s);
}

void settings_free(settings *s)
{
    for (size_t i = 0; i < setting_count(); i++)
        forget(&s->chosen[i]);
    free(s->chosen);
    free(s->file);
    free(s->file_location);
    buf_free(&s->passed_on);
    strings_free(&s->owned);
}

const char *settings_origin(settings *s, const char *name)
{
    return choice_of(s, name)->origin;
}

void settings_replace(settings *s, const char *name, const char *text)
{
    str_replace(&choice_of(s, name)->text, str_copy(text));
}

void settings_export(const settings *s, bool with_connection, buf *out)
{
    buf_puts(out, "# Settings of wal-c. `wal-c help settings` describes them.\n");
    for (const option *o = settings_table; o->name; o++) {
        const setting_choice *choice = &s->chosen[o - settings_table];
        bool for_this_run = choice->source == FROM_FLAG && text_equal(o->name, "log-level");
        if (choice->text && !for_this_run && (with_connection || !(o->groups & SETTINGS_CONNECTION)))
            config_file_append(out, o->name, choice->text);
    }
    if (with_connection)
        buf_puts(out, buf_text(&s->passed_on));
}

bool setting_is_secret(const option *o, const char *text)
{
    /* Connection strings and URLs can carry passwords. */
    return o->secret || strcasestr(text, "password") || (strstr(text, "://") && strchr(text, '@'));
}

void settings_variables_in_use(strings *names)
{
    strings_add(names, str_copy(FILE_VARIABLE));
    for (char **assignment = environ; *assignment; assignment++) {
        AUTO_FREE char *name = str_copy_n(*assignment, strcspn(*assignment, "="));
        unsigned rank = 0;
        if (setting_of_variable(name, &rank))
            strings_add(names, str_copy(name));
    }
}
