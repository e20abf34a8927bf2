/*
 * Chooses each setting's value from the flags, the environment and the file.
 *
 * A setting has several names: ours, WAL-G's, and those of AWS and libpq. The higher source wins, and within
 * one source the name of the lowest rank. Two different values of equal source and rank are refused, since
 * guessing could send WAL to the wrong archive. What each source offered is remembered, because
 * saved_settings.c must keep the value that a flag overrode for one run.
 */
#include "cmd/settings/settings.h"

#include <string.h>

#include "base/file.h"
#include "base/hash.h"
#include "base/log.h"
#include "base/process.h"
#include "base/statsd.h"
#include "cmd/settings/aws_endpoints.h"
#include "cmd/settings/config_file.h"
#include "cmd/settings/config_places.h"
#include "cmd/settings/failover_storages.h"
#include "cmd/settings/other_archives.h"
#include "cmd/settings/setting_names.h"
#include "cmd/settings/wal_g.h"

const option *setting_named(const char *name)
{
    return option_named(settings_table, name);
}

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
    s->offered = mem_zeroed(setting_count(), sizeof *s->offered);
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
    char **offered = &s->offered[o - settings_table][offer.source];
    if (!*offered || offer.rank == 0)
        str_replace(offered, str_copy(canonical));
    bool same_standing = choice->text && choice->source == offer.source && choice->rank == offer.rank;
    if (same_standing && !text_equal(choice->text, canonical)) {
        err *e = err_new(ERR_INVALID, "%s and %s give the setting %s different values", choice->origin,
                         offer.origin, o->name);
        if (!called_as_wal_g() || offer.source == FROM_ENVIRONMENT)
            return err_hint(e, "remove one of them");
        log_and_free(LOG_WARNING, err_hint(e, "the later one counts"));
    } else if (choice->text && (choice->source > offer.source ||
                                (choice->source == offer.source && choice->rank <= offer.rank))) {
        return NULL;
    }
    forget(choice);
    *choice = (setting_choice){str_copy(canonical), offer.source, offer.rank, str_copy(offer.origin)};
    return NULL;
}

static err *ignore_or_refuse(settings *s, const char *name, setting_source source)
{
    TRY(setting_refuse_unknown(name, source));
    if (setting_is_foreign(name) && !strings_contain(&s->ignored, name))
        strings_add(&s->ignored, str_copy(name));
    return NULL;
}

/* The hint names the variable of `o`, or `variable` if `o` is NULL. */
static err *refuse_secret_flag(const char *flag, const option *o, const char *variable)
{
    AUTO_FREE char *instead = o ? setting_variable(o) : str_copy(variable);
    return err_hint(
        err_new(ERR_INVALID, "%s is not a flag, since every user can see a process's arguments", flag),
        "set the variable %s, or put it in the configuration file", instead);
}

err *settings_choose_flag(settings *s, const option *o, const char *text)
{
    AUTO_FREE char *flag = str_format("--%s", o->name);
    if (o->secret && called_as_wal_g() && settings_is_wal_g_flag(o->name))
        return settings_choose_wal_g_flag(s, o->name, text);
    if (o->secret)
        return refuse_secret_flag(flag, o, NULL);
    return choose(s, o, text, (setting_choice){.source = FROM_FLAG, .origin = flag});
}

bool settings_is_wal_g_flag(const char *name)
{
    unsigned rank = 0;
    AUTO_FREE char *variable = setting_libpq_variable(name);
    return !strchr(name, '_') && (variable || setting_by_alias(name, &rank) || setting_is_foreign(name));
}

err *settings_choose_wal_g_flag(settings *s, const char *name, const char *text)
{
    unsigned rank = 0;
    const option *o = setting_by_alias(name, &rank);
    AUTO_FREE char *flag = str_format("--%s", name);
    AUTO_FREE char *variable = setting_libpq_variable(name);
    bool secret = o ? o->secret : setting_name_is_secret(name);
    if (!*text)
        return NULL;
    if (secret && !called_as_wal_g())
        return refuse_secret_flag(flag, o, variable);
    if (secret)
        log_warning("every user can see %s among this process's arguments; a variable is safer", flag);
    if (o)
        return choose(s, o, text, (setting_choice){.source = FROM_FLAG, .origin = flag});
    if (!variable)
        return ignore_or_refuse(s, name, FROM_FLAG);
    return setenv(variable, text, true) != 0 ? err_errno("set %s", variable) : NULL;
}

static err *read_variable(settings *s, const char *assignment)
{
    AUTO_FREE char *name = str_copy_n(assignment, strcspn(assignment, "="));
    AUTO_FREE char *copy = str_copy(assignment + MIN(strlen(name) + 1, strlen(assignment)));
    unsigned rank = 0;
    const option *o = setting_by_variable(name, &rank);
    const char *value = o && o->verbatim ? copy : text_trim(copy);
    if (!*value || text_among(name, config_variables))
        return NULL;
    if (o)
        return choose(s, o, value,
                      (setting_choice){.source = FROM_ENVIRONMENT, .rank = rank, .origin = name});
    return setting_variable_is_ours(name) ? ignore_or_refuse(s, name, FROM_ENVIRONMENT) : NULL;
}

static err *read_environment(settings *s)
{
    for (char **assignment = environ; *assignment; assignment++)
        TRY(read_variable(s, *assignment));
    return NULL;
}

static err *read_fallback(settings *s, policy_entry entry, const char *value)
{
    char *canonical = NULL;
    const char *name = policy_entry_name(entry);
    TRY(err_wrap(canonical_text(setting_named(name), value, &canonical), FALLBACK_PREFIX "%s", name));
    strings_add(&s->owned, canonical);
    s->values.archive.policy.fallback[entry] = canonical;
    return NULL;
}

static err *read_file_line(void *context, const char *key, const char *value, unsigned line)
{
    settings *s = context;
    policy_entry entry;
    if (value && text_starts_with(key, FALLBACK_PREFIX) &&
        policy_entry_named(key + strlen(FALLBACK_PREFIX), &entry))
        return *value ? read_fallback(s, entry, value) : NULL;
    unsigned rank = 0;
    const option *o = setting_by_name(key, &rank);
    AUTO_FREE char *origin = line ? str_format("%s on line %u", key, line) : str_copy(key);
    AUTO_FREE char *variable = o ? NULL : setting_libpq_variable(key);
    if (value && !*value)
        return NULL;
    if (!o && !variable)
        return ignore_or_refuse(s, key, FROM_FILE);
    if (!value)
        return err_hint(err_new(ERR_INVALID, "%s is a list or a mapping, not one value", key),
                        "put it in quotes");
    /* Within one file, two names for one setting are a mistake, except to WAL-G, which ranks them. */
    if (!called_as_wal_g() || (o && (o->groups & SETTINGS_CONNECTION)))
        rank = 0;
    if (o)
        return choose(s, o, value, (setting_choice){.source = FROM_FILE, .rank = rank, .origin = origin});
    config_file_append(&s->passed_on, variable, value);
    return setenv(variable, value, false) != 0 ? err_errno("set %s", variable) : NULL;
}

static err *parse_file(settings *s)
{
    AUTO_BUF buf text = {0};
    TRY(err_wrap(file_read_all(s->file, &text), "read the settings"));
    return err_wrap(config_file_parse_any(s->file, &text, read_file_line, s), "\"%s\"", s->file);
}

/* `init` leaves WAL-G's file as it is, so that the user can switch back. */
static err *save_elsewhere(settings *s)
{
    AUTO_FREE char *own = config_user_file();
    if (file_exists(own))
        return err_hint(
            err_new(ERR_CONFLICT, "the settings of \"%s\" would replace those in \"%s\"", s->file, own),
            "remove the second, or name it with --config");
    str_replace(&s->file, str_copy(own));
    str_replace(&s->file_location, NULL);
    return NULL;
}

static err *read_file(settings *s, const settings_search *search)
{
    s->file = config_named_file(search);
    bool required = s->file && !search->may_be_new;
    if (!s->file)
        s->file = config_search_file(search);
    if (!required && !file_exists(s->file) && !config_file_is_wal_gs(s->file))
        return NULL;
    TRY(parse_file(s));
    return search->may_be_new && config_file_is_wal_gs(s->file) ? save_elsewhere(s) : NULL;
}

setting_choice *setting_choice_of(const settings *s, const char *name)
{
    return &s->chosen[setting_named(name) - settings_table];
}

void setting_forget(settings *s, const char *name)
{
    forget(setting_choice_of(s, name));
    *(const char **)((char *)&s->values + setting_named(name)->offset) = NULL;
}

/* Higher wins. Our own variables count as a source above those of AWS. */
static unsigned standing(const setting_choice *choice)
{
    return choice->text ? 1 + 2 * (unsigned)choice->source + (choice->rank == 0) : 0;
}

/* An access key from one source must never be paired with a secret from another. */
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
    const setting_choice *database = setting_choice_of(s, "dbname");
    for (size_t i = 0; i < COUNT_OF(parts) && session_is_connection_string(database->text); i++) {
        setting_choice *part = setting_choice_of(s, parts[i]);
        if (part->rank == 0 && part->source < database->source)
            forget(part);
    }
}

/* Whether the user gave it by a name of WAL-G's, such as WALG_S3_PREFIX or --walg-s3-prefix. */
static bool has_wal_g_origin(const setting_choice *choice)
{
    const char *name = choice->origin ? choice->origin + strspn(choice->origin, "-") : "";
    return strncasecmp(name, "walg", 4) == 0 || strncasecmp(name, "wale", 4) == 0;
}

/* An address that we saved, or wrote into a hook's command, has the prefix already. */
static err *apply_storage_prefix(settings *s)
{
    setting_choice *prefix = setting_choice_of(s, "storage-prefix"),
                   *location = setting_choice_of(s, "archive");
    if (!prefix->text || !location->text)
        return NULL;
    AUTO_FREE char *rooted = str_format("/%s", prefix->text);
    AUTO_FREE char *ending = path_absolute(rooted);
    if (strstr(rooted, "/../") || text_ends_with(rooted, "/.."))
        return err_new(ERR_INVALID, "%s: it leads out of the archive", prefix->origin);
    if (ending[1] && (has_wal_g_origin(location) || !text_ends_with(location->text, ending))) {
        bool in_file = location->source == FROM_FILE;
        str_replace(&location->text, str_format("%s%s", location->text, ending));
        if (in_file)
            str_replace(&s->file_location, str_copy(location->text));
    }
    forget(prefix);
    return NULL;
}

/*
 * Many of WAL-G's settings files give PGHOST as the socket's own path, and work because WAL-G then tries
 * localhost:5432. We take the directory and the port from that path instead.
 */
static err *split_socket_path(settings *s)
{
    static const char socket_name[] = "/.s.PGSQL.";
    setting_choice *host = setting_choice_of(s, "host"), *port = setting_choice_of(s, "port");
    char *name = host->text && *host->text == '/' ? strstr(host->text, socket_name) : NULL;
    const char *number = name ? name + strlen(socket_name) : "";
    if (!name || !text_consists_of(number, TEXT_DIGITS))
        return NULL;
    *name = '\0';
    bool gives_port = !port->text || port->source <= host->source;
    if (gives_port) {
        forget(port);
        *port = (setting_choice){str_copy(number), host->source, host->rank, str_copy(host->origin)};
    }
    bool is_left_to_libpq = host->rank > 0;
    if (is_left_to_libpq &&
        (setenv("PGHOST", host->text, true) || (gives_port && setenv("PGPORT", number, true))))
        return err_errno("set PGHOST");
    return NULL;
}

static void apply_zstd_level(settings *s)
{
    setting_choice *named = setting_choice_of(s, "zstd-level"),
                   *level = setting_choice_of(s, "compression-level");
    if (named->text && (!level->text || level->source < named->source)) {
        const char *number = text_equal(named->text, "fastest")   ? "1"
                             : text_equal(named->text, "default") ? "3"
                             : text_equal(named->text, "better")  ? "7"
                                                                  : "11";
        forget(level);
        *level = (setting_choice){str_copy(number), named->source, named->rank, str_copy(named->origin)};
        str_replace(&s->offered[level - s->chosen][level->source], str_copy(number));
    }
    forget(named);
}

static void apply_logging(const settings_values *values)
{
    const char *name = values->log_level;
    log_set_level(text_equal(name, "debug") || text_equal(name, "devel") ? LOG_DEBUG
                  : text_starts_with(name, "warn")                       ? LOG_WARNING
                  : text_equal(name, "error")                            ? LOG_ERROR
                                                                         : LOG_INFO);
    if (values->log_file && *values->log_file && !text_equal(values->log_file, "stderr"))
        log_set_file(values->log_file);
}

/* AWS's two files are read from the home directory unless a setting names others. */
static void add_usual_aws_files(settings *s)
{
    const store_config *where = &s->values.archive.store;
    if (!store_config_uses_aws(where))
        return;
    AUTO_FREE char *home = process_home();
    if (home && !where->s3.aws.shared_credentials_file)
        strings_add(&s->content_files, path_join(home, ".aws/credentials"));
    if (home && !where->s3.aws.config_file)
        strings_add(&s->content_files, path_join(home, ".aws/config"));
}

static void fill_host_policy(settings *s, buf *fingerprint)
{
    host_policy *host = &s->values.archive.policy;
    for (const option *o = settings_table; o->name; o++) {
        policy_entry entry;
        if (!(o->groups & SETTINGS_POLICY) || !policy_entry_named(o->name, &entry))
            continue;
        host->own[entry] = s->chosen[o - settings_table].text;
        /* A default that is spelled out outranks the archive, so it needs a worker of its own. */
        buf_printf(fingerprint, "%d %s\n", host->own[entry] != NULL,
                   host->fallback[entry] ? host->fallback[entry] : "");
    }
}

static err *fill_values(settings *s)
{
    AUTO_BUF buf fingerprint = {0};
    unmix_key_pair(s);
    settings_rank_aws_endpoints(s);
    yield_to_connection_string(s);
    TRY(apply_storage_prefix(s));
    TRY(split_socket_path(s));
    apply_zstd_level(s);
    for (const option *o = settings_table; o->name; o++) {
        const setting_choice *choice = &s->chosen[o - settings_table];
        const char *text = choice->text ? choice->text : o->fallback;
        /* libpq ranks its own variables below a connection string, so it must be the one to read them. */
        bool left_to_libpq = (o->groups & SETTINGS_CONNECTION) && o->type == OPTION_TEXT && choice->rank > 0;
        if (text && !left_to_libpq)
            TRY(option_store(o, text, &s->values, &s->owned));
        if (text && !(o->groups & (SETTINGS_CONNECTION | SETTINGS_ONE_RUN)) &&
            !text_starts_with(o->name, "log-"))
            config_file_append(&fingerprint, o->name, text);
        if (text && (o->groups & SETTINGS_CONTENT))
            strings_add(&s->content_files, str_copy(text));
    }
    fill_host_policy(s, &fingerprint);
    add_usual_aws_files(s);
    mirrors_attach_settings(s);
    s->values.worker.files = &s->content_files;
    s->values.worker.archive = &s->values.archive;
    s->values.worker.settings_hash = hash64(fingerprint.data, fingerprint.length, 0);
    if (s->values.turbo)
        s->values.archive.engine.disk_rate_limit = s->values.archive.store.rate_limit = 0;
    return failover_storages_attach(s);
}

err *settings_load(settings *s, const settings_search *search)
{
    TRY(read_environment(s));
    settings_search widened = *search;
    if (!widened.data_directory)
        widened.data_directory = setting_choice_of(s, "pgdata")->text;
    TRY(read_file(s, &widened));
    TRY(fill_values(s));
    apply_logging(&s->values);
    statsd_configure(s->values.statsd_address, s->values.statsd_tags);
    return NULL;
}

err *settings_load_other(settings *s, const char *file)
{
    static const char *const naming_the_archive[] = {"archive", "storage-prefix", "branch"};
    TRY(read_environment(s));
    for (size_t i = 0; i < setting_count(); i++)
        s->chosen[i].source = FROM_DEFAULT;
    for (size_t i = 0; i < COUNT_OF(naming_the_archive); i++)
        forget(setting_choice_of(s, naming_the_archive[i]));
    s->file = path_absolute(file);
    TRY(parse_file(s));
    TRY(fill_values(s));
    return s->values.archive.store.location ? NULL : err_new(ERR_INVALID, "\"%s\" names no archive", s->file);
}

void settings_free(settings *s)
{
    for (size_t i = 0; i < setting_count(); i++) {
        forget(&s->chosen[i]);
        for (size_t source = 0; source < COUNT_OF(*s->offered); source++)
            free(s->offered[i][source]);
    }
    free(s->offered);
    free(s->chosen);
    free(s->file);
    free(s->file_location);
    buf_free(&s->passed_on);
    strings_free(&s->content_files);
    strings_free(&s->ignored);
    strings_free(&s->owned);
}

bool settings_is_given(const settings *s, const char *name)
{
    return setting_choice_of(s, name)->text != NULL;
}

const char *settings_text_from(const settings *s, const char *name, setting_source source)
{
    return s->offered[setting_choice_of(s, name) - s->chosen][source];
}

const char *settings_text_without_flag(const settings *s, const char *name)
{
    const char *variable = settings_text_from(s, name, FROM_ENVIRONMENT);
    return variable ? variable : settings_text_from(s, name, FROM_FILE);
}

policy_flags settings_policy_flags(const settings *s)
{
    policy_flags flags;
    EACH_POLICY_ENTRY (entry)
        flags.text[entry] = settings_text_from(s, policy_entry_name(entry), FROM_FLAG);
    return flags;
}

bool settings_has_wal_g_name(const settings *s, const char *name)
{
    return has_wal_g_origin(setting_choice_of(s, name));
}

void settings_replace(settings *s, const char *name, const char *text)
{
    str_replace(&setting_choice_of(s, name)->text, str_copy(text));
}

bool setting_is_secret(const option *o, const char *text)
{
    /* Connection strings and URLs can carry passwords. */
    return o->secret || strcasestr(text, "password") || (strstr(text, "://") && strchr(text, '@'));
}

void settings_variables_in_use(strings *names)
{
    for (const char *const *variable = config_variables; *variable; variable++)
        strings_add(names, str_copy(*variable));
    for (char **assignment = environ; *assignment; assignment++) {
        AUTO_FREE char *name = str_copy_n(*assignment, strcspn(*assignment, "="));
        unsigned rank = 0;
        const option *o = setting_by_variable(name, &rank);
        /* A container's credentials are saved for no server that lasts, so it must inherit them. */
        if (o ? !(o->groups & SETTINGS_CONTAINER) : setting_variable_is_ours(name))
            strings_add(names, str_copy(name));
    }
}
