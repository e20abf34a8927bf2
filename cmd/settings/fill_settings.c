/*
 * A server's queries depend on this file, so a mistake on the command line of `wal-c fill` must not reach it.
 * Settings that change the way to the archive are saved only once they have opened the directory's backup.
 */
#include "cmd/settings/fill_settings.h"

#include <sys/mman.h>

#include "base/file.h"
#include "base/log.h"
#include "base/staged.h"
#include "base/text.h"
#include "cmd/settings/as_of.h"
#include "cmd/settings/config_file.h"
#include "cmd/settings/config_places.h"
#include "cmd/settings/setting_names.h"
#include "fillmap/names.h"
#include "recovery/instant/new_archive.h"
#include "recovery/instant/state.h"

typedef struct {
    VEC(const option *) added;
    buf text;
} rewriting;

/* Two settings can answer one question, and the old answer might outrank the new. */
static bool displaces(const option *added, const option *old)
{
    static const char *const sources_of_keys[] = {"aws-profile", "aws-credentials-file", NULL};
    if (old->groups & SETTINGS_KEY_PAIR)
        return (added->groups & SETTINGS_KEY_PAIR) || text_among(added->name, sources_of_keys);
    return added == old || text_equal(added->name, label_of("%s-path", old->name).text);
}

static void add(rewriting *r, const option *o, const char *value)
{
    VEC_PUSH(&r->added, o);
    config_file_append(&r->text, o->name, value);
}

static err *keep_unless_displaced(void *context, const char *key, const char *value, unsigned line)
{
    (void)line;
    rewriting *r = context;
    const option *old = setting_by_name(key, &(unsigned){0});
    VEC_EACH (added, &r->added)
        if (old && displaces(*added, old))
            return NULL;
    if (value)
        config_file_append(&r->text, key, value);
    return NULL;
}

/* Puts what was added into `text`, and frees `r`. */
static err *rewrite(rewriting *r, buf *text, bool *changed)
{
    *changed = r->added.count > 0;
    err *e = *changed ? config_file_parse(text, keep_unless_displaced, r) : NULL;
    if (*changed && !e) {
        buf_truncate(text, 0);
        buf_append(text, r->text.data, r->text.length);
    }
    VEC_FREE(&r->added);
    buf_free(&r->text);
    return err_wrap(e, FILL_SETTINGS_FILE);
}

err *fill_settings_add_flags(const settings *s, unsigned groups, buf *text, bool *changed)
{
    rewriting r = {0};
    for (const option *o = settings_table; o->name; o++)
        if ((o->groups & groups) && !text_starts_with(o->name, "log-") &&
            settings_text_from(s, o->name, FROM_FLAG))
            add(&r, o, settings_text_from(s, o->name, FROM_FLAG));
    return rewrite(&r, text, changed);
}

static err *load(settings *s, const char *file)
{
    TRY(settings_load_other(s, file));
    return settings_apply_as_of(s);
}

err *fill_settings_read(const char *file, settings_user use, const char *data_directory)
{
    settings s;
    settings_init(&s);
    err *e = load(&s, file);
    if (!e)
        e = use(&s.values.archive, data_directory);
    settings_free(&s);
    return e;
}

/* The directory's state names its branch. */
static bool leads_to_archive(const option *o)
{
    unsigned others = SETTINGS_CONNECTION | SETTINGS_ENGINE | SETTINGS_TUNING | SETTINGS_ONE_RUN |
                      SETTINGS_WORKER | SETTINGS_RECEIVER | SETTINGS_RETENTION | SETTINGS_INCREMENTAL;
    return !(o->groups & others) && !text_equal(o->name, "branch");
}

static err *add_archive_flags(const settings *given, buf *text, bool *changed)
{
    rewriting r = {0};
    for (const option *o = settings_table; o->name; o++)
        if (leads_to_archive(o) && settings_text_from(given, o->name, FROM_FLAG))
            add(&r, o, settings_text_from(given, o->name, FROM_FLAG));
    return rewrite(&r, text, changed);
}

/* Secrets cannot be flags. */
static err *add_secret_variables(const settings *loaded, buf *text, bool *changed)
{
    rewriting r = {0};
    for (const option *o = settings_table; o->name; o++) {
        const char *value = settings_text_from(loaded, o->name, FROM_ENVIRONMENT);
        if (value && o->secret && !(o->groups & SETTINGS_CONTAINER))
            add(&r, o, value);
    }
    return rewrite(&r, text, changed);
}

/* The filler may have another environment than we have, so it gets whatever ours has contributed. */
static void export(const settings *loaded, buf *text)
{
    buf_truncate(text, 0);
    for (const option *o = settings_table; o->name; o++) {
        const setting_choice *choice = setting_choice_of(loaded, o->name);
        bool lasts = leads_to_archive(o) && !(o->groups & SETTINGS_CONTAINER);
        if (choice->text && (lasts || choice->source == FROM_FILE))
            config_file_append(text, o->name, choice->text);
    }
}

/* Replaces what `out` held. */
static err *load_text(const buf *text, settings *out)
{
    AUTO_CLOSE int fd = memfd_create("settings", MFD_CLOEXEC);
    TRY(fd < 0 ? err_errno("try the settings") : file_write_at(fd, "settings", text->data, text->length, 0));
    settings_free(out);
    settings_init(out);
    return load(out, label_of(SETTINGS_IN_MEMORY "%d", fd).text);
}

typedef struct {
    const char *data_directory;
    buf text;
    bool is_retuned, is_rerouted;
    bool knows_old;
    settings old, new;
} change;

static bool secrets_may_be_wrong(const err *e)
{
    return err_is(e, ERR_DENIED) || err_is(e, ERR_KEY);
}

static err *try_text(change *c)
{
    TRY(load_text(&c->text, &c->new));
    return new_archive_try(&c->new.values.archive, c->data_directory);
}

static err *try_with_either_secrets(change *c)
{
    bool has_others = false;
    err *e = try_text(c);
    if (secrets_may_be_wrong(e))
        err_free(add_secret_variables(&c->new, &c->text, &has_others));
    if (!has_others)
        return e;
    err_free(e);
    TRY(try_text(c));
    log_info("the archive refuses the directory's credentials or key, so it gets those of the environment");
    c->is_rerouted = true;
    return NULL;
}

/* Whether the environment has a secret that the file overrules. */
static bool offers_other_secrets(const settings *loaded)
{
    for (const option *o = settings_table; o->name; o++) {
        const char *value = settings_text_from(loaded, o->name, FROM_ENVIRONMENT);
        if (value && o->secret && !text_equal(value, setting_choice_of(loaded, o->name)->text))
            return true;
    }
    return false;
}

/*
 * Whether the filler is stuck without a key that only our environment has. Credentials that the file leaves
 * out are the host's, and ours might expire.
 */
static bool offers_missing_key(const settings *loaded, const char *data_directory)
{
    fill_status status;
    for (const option *o = settings_table; o->name; o++)
        if (o->secret && !(o->groups & (SETTINGS_KEY_PAIR | SETTINGS_CONTAINER)) &&
            settings_text_from(loaded, o->name, FROM_ENVIRONMENT) &&
            !settings_text_from(loaded, o->name, FROM_FILE))
            return err_succeeded(fill_status_read(data_directory, &status)) && *status.problem;
    return false;
}

static err *compose(change *c, const settings *given, const char *replacement, const char *path)
{
    if (replacement) {
        TRY(load(&c->new, replacement));
        export(&c->new, &c->text);
    } else {
        buf_truncate(&c->text, 0);
        TRY(file_read_all(path, &c->text));
    }
    TRY(fill_settings_add_flags(given, SETTINGS_ENGINE | SETTINGS_TUNING, &c->text, &c->is_retuned));
    TRY(add_archive_flags(given, &c->text, &c->is_rerouted));
    c->is_rerouted |= replacement != NULL;
    return NULL;
}

typedef struct {
    const char *path;
    const buf *text;
} saving;

static err *save(void *argument)
{
    const saving *s = argument;
    return file_replace(s->path, s->text->data, s->text->length);
}

static err *make_change(change *c, const settings *given, const char *replacement)
{
    AUTO_FREE char *path = path_join(c->data_directory, FILL_SETTINGS_FILE);
    saving job = {path, &c->text};
    err *mistake = load(&c->old, path);
    c->knows_old = !mistake;
    TRY(err_wrap(err_ignore_if(replacement, mistake), "correct its settings, or replace them with --config"));
    TRY(compose(c, given, replacement, path));
    if (c->is_rerouted) {
        TRY(err_wrap(try_with_either_secrets(c), "the new settings do not work, so nothing is changed"));
    } else if (offers_other_secrets(&c->old)) {
        /* A failure is the filler's to report, and to wait out. */
        if (!err_succeeded(try_with_either_secrets(c)))
            TRY(compose(c, given, NULL, path));
    }
    if (!c->is_rerouted && offers_missing_key(&c->old, c->data_directory))
        c->is_rerouted = err_succeeded(try_text(c));
    if (!c->is_rerouted)
        return c->is_retuned ? save(&job) : NULL;
    export(&c->new, &c->text);
    const store_config *from = &c->old.values.archive.store, *to = &c->new.values.archive.store;
    if (c->knows_old && text_equal(from->location, to->location) && store_configs_share_service(from, to))
        return save(&job);
    return new_archive_switch(c->knows_old ? &c->old.values.archive : NULL, &c->new.values.archive,
                              c->data_directory, save, &job);
}

err *fill_settings_change(const settings *given, const char *replacement, const char *data_directory)
{
    change c = {data_directory};
    settings_init(&c.old);
    settings_init(&c.new);
    err *e = make_change(&c, given, replacement);
    settings_free(&c.old);
    settings_free(&c.new);
    buf_free(&c.text);
    return e;
}
