/*
 * Decides which of a command's settings a server keeps.
 *
 * - A flag that tunes one run is left out, and the value that it overrode is kept. Variables and files
 *   describe the host and are kept, except for a rate limit in a variable: archiving would fall behind
 *   without a sign.
 * - Credentials that expire are left out, unless the server is a copy.
 * - A value that the archive's policy holds is left out, since it would outrank every later change. One of
 *   which the policy says nothing is saved as a fallback, which yields to the archive. Only a value that
 *   differs from the archive's stays the host's own.
 */
#include "cmd/settings/saved_settings.h"

#include "archive/policy.h"
#include "base/log.h"
#include "base/text.h"
#include "cmd/settings/config_file.h"
#include "postgres/service.h"
#include "storage/aws/credentials.h"
#include "storage/azure/sas.h"
#include "upkeep/setup/probe.h"

/* A signature that a user has delegated lasts no longer. */
#define TEMPORARY_SAS_LIFE (7 * 86400 * MICROS_PER_SECOND)

typedef struct {
    const settings *settings;
    saved_for use;
    const char *data_directory; /* may be NULL */
    bool with_connection;
    bool knows_policy;
    const json_t *record; /* of the policy */
} saving;

static const setting_choice *choice_for(const settings *s, const option *o)
{
    return &s->chosen[o - settings_table];
}

static bool has_temporary_keys(const settings *s)
{
    return s->values.archive.store.s3.aws.session_token != NULL;
}

/* NULL if nothing is to be saved. */
static const char *lasting_text(const saving *how, const option *o)
{
    const settings *s = how->settings;
    const setting_choice *choice = choice_for(s, o);
    const char *in_file = settings_text_from(s, o->name, FROM_FILE);
    if ((o->groups & SETTINGS_ONE_RUN) || ((o->groups & SETTINGS_CONNECTION) && !how->with_connection))
        return NULL;
    if (o->groups & SETTINGS_RATE_LIMIT)
        return in_file;
    if (o->groups & SETTINGS_TUNING)
        return settings_text_without_flag(s, o->name);
    if (how->use == SAVED_FOR_COPY)
        return choice->text;
    if ((o->groups & SETTINGS_KEY_PAIR) && has_temporary_keys(s))
        return settings_text_from(s, "aws-session-token", FROM_FILE) ? NULL : in_file;
    return o->groups & SETTINGS_CONTAINER ? in_file : choice->text;
}

static bool archive_agrees(const saving *how, policy_entry matter)
{
    const host_policy *host = &how->settings->values.archive.policy;
    EACH_POLICY_ENTRY (entry)
        if (policy_entries_belong_together(entry, matter) && host->own[entry] &&
            !text_equal(host->own[entry], policy_stored_text(how->record, entry)))
            return false;
    return true;
}

static void save_policy_entry(const saving *how, policy_entry entry, buf *out)
{
    const archive_config *config = &how->settings->values.archive;
    const char *name = policy_entry_name(entry), *own = config->policy.own[entry];
    bool is_stored = policy_has_a_say(how->record, entry);
    if (policy_entry_is_about_mirrors(entry)) {
        /* They are needed just when the policy cannot be read, so they are saved though it holds them. */
        const char *stored = policy_stored_text(how->record, entry);
        const char *known = how->record ? stored : config->policy.fallback[entry];
        if (own && !text_equal(own, stored))
            config_file_append(out, name, own);
        else if (known)
            config_file_append(out, label_of(FALLBACK_PREFIX "%s", name).text, known);
        return;
    }
    if (own && (!how->knows_policy || !policy_can_hold(config, entry) ||
                (is_stored && !archive_agrees(how, entry)))) {
        config_file_append(out, name, own);
        return;
    }
    const char *fallback = own ? own : config->policy.fallback[entry];
    if (fallback && !policy_outranks_fallback(how->record, entry))
        config_file_append(out, label_of(FALLBACK_PREFIX "%s", name).text, fallback);
}

static void export(const saving *how, buf *out)
{
    buf_puts(out, "# Settings of wal-c. `wal-c help settings` describes them.\n");
    /* wal-fetch reads no policy, and trying the wrong codec first costs it two requests. */
    const char *compression = policy_stored_text(how->record, POLICY_COMPRESSION);
    for (const option *o = settings_table; o->name; o++) {
        policy_entry entry;
        const char *text = lasting_text(how, o);
        if (compression && text_equal(o->name, "likely-compression"))
            text = codec_named(compression) == CODEC_ZSTD ? NULL : compression;
        if (policy_entry_named(o->name, &entry))
            save_policy_entry(how, entry, out);
        else if (text)
            config_file_append(out, o->name, text);
    }
    if (how->with_connection)
        buf_puts(out, buf_text(&how->settings->passed_on));
}

/* A service starts its server with an environment of its own. */
static bool inherits_environment(const saving *how)
{
    AUTO_SERVICE service owner = {0};
    return how->use == SAVED_FOR_PATRONI || !how->data_directory || !service_of(how->data_directory, &owner);
}

/* What the server will find: a container hands its own credentials to the processes in it. */
static const char *text_on_server(const saving *how, const option *o)
{
    const char *variable = settings_text_from(how->settings, o->name, FROM_ENVIRONMENT);
    bool is_inherited = (o->groups & SETTINGS_CONTAINER) && variable && inherits_environment(how);
    return is_inherited ? variable : lasting_text(how, o);
}

static err *try_lasting_credentials(const saving *how, bool *differ)
{
    settings_values values = how->settings->values;
    for (const option *o = settings_table; o->name; o++) {
        if (!(o->groups & (SETTINGS_KEY_PAIR | SETTINGS_CONTAINER)))
            continue;
        const char *text = text_on_server(how, o);
        *differ |= !text_equal(text, choice_for(how->settings, o)->text);
        *(const char **)((char *)&values + o->offset) = text;
    }
    if (credentials_need_login(&values.archive.store.s3.aws))
        return err_new(ERR_INVALID, "its AWS profile rests on an SSO login, which ends");
    if (!*differ)
        return NULL;
    store *s = NULL;
    AUTO_LISTING store_listing listing = {0};
    values.archive.store.retry_timeout = MIN(values.archive.store.retry_timeout, TRIAL_RETRY_SECONDS);
    TRY(store_open(&values.archive.store, &s));
    err *e = store_list(s, &(store_query){.prefix = POLICY_FOLDER, .limit = 1}, &listing);
    store_close(s);
    return e;
}

static err *require_lasting_signature(const saving *how)
{
    instant end = azure_sas_end(&how->settings->values.archive.store);
    label day = format_instant_as(end, "%F");
    if (!end || how->use != SAVED_FOR_SERVER)
        return NULL;
    if (end > clock_now() + TEMPORARY_SAS_LIFE) {
        log_info("AZURE_STORAGE_SAS_TOKEN ends on %s; give the server a new one before then", day.text);
        return NULL;
    }
    return err_hint(err_new(ERR_INVALID,
                            "AZURE_STORAGE_SAS_TOKEN ends on %s, and the server would lose the archive then",
                            day.text),
                    "use one that lasts more than a week, a managed identity or the account's key%s",
                    how->with_connection ? "" : "; a copy needs none of these");
}

static err *require_lasting_credentials(const saving *how)
{
    TRY(require_lasting_signature(how));
    const settings *s = how->settings;
    bool differ = false;
    /* Patroni hands the same variables to the server, and whoever runs it renews them. */
    bool are_inherited =
        how->use == SAVED_FOR_PATRONI && settings_text_from(s, "aws-session-token", FROM_ENVIRONMENT);
    if (how->use == SAVED_FOR_COPY || are_inherited || !store_config_uses_aws(&s->values.archive.store))
        return NULL;
    err *cause = try_lasting_credentials(how, &differ);
    if (!cause && differ)
        log_info("the temporary credentials are not saved; the server will use this host's lasting ones");
    if (!cause || err_is(cause, ERR_CANCELLED))
        return cause;
    err *e =
        err_new(ERR_INVALID,
                "the credentials are temporary, so the server would lose the archive when they expire, and "
                "this host has no others that work (%s)",
                err_message(cause));
    err_free(cause);
    return err_hint(
        e,
        "give the host a role, or use a lasting key without AWS_SESSION_TOKEN, or keep the temporary "
        "key renewed in ~/.aws/credentials of the server's user%s",
        how->with_connection ? "" : "; a copy needs none of these");
}

static void note_what_is_left_out(const saving *how)
{
    for (const option *o = settings_table; o->name && how->use == SAVED_FOR_SERVER; o++) {
        const setting_choice *choice = choice_for(how->settings, o);
        if (choice->source != FROM_ENVIRONMENT)
            continue;
        if (o->groups & SETTINGS_RATE_LIMIT)
            log_info("%s is not saved for the server; a limit that should last belongs in the settings file",
                     choice->origin);
        if (o->groups & SETTINGS_CONTAINER)
            log_info("%s ends with this container and is not saved; the server needs it in its environment",
                     choice->origin);
    }
}

static err *save(archive *a, saving how, buf *out)
{
    AUTO_POLICY policy_in_force policy = {0};
    TRY(require_lasting_credentials(&how));
    note_what_is_left_out(&how);
    /* The plan needs the marker next, so reading it here takes no request of its own. */
    cluster_identity owner;
    err *e = a ? archive_owner(archive_main(a), &owner) : NULL;
    if (a && !e)
        e = archive_policy(a, &policy);
    how.knows_policy = a && !e;
    how.record = policy.record;
    export(&how, out);
    /* Any other failure is the plan's to report. */
    log_and_free(err_is(e, ERR_CORRUPT) && how.use != SAVED_FOR_COPY ? LOG_WARNING : LOG_DEBUG, e);
    return cancel_check();
}

err *saved_settings_for_server(const settings *s, archive *a, saved_for use, const char *data_directory,
                               buf *out, strings *hidden_variables)
{
    settings_variables_in_use(hidden_variables);
    return save(a, (saving){s, use, data_directory}, out);
}

err *saved_settings_for_init(const settings *s, archive *a, const char *data_directory,
                             const char *predecessor, buf *out)
{
    saving how = {s, SAVED_FOR_SERVER, data_directory, .with_connection = true};
    AUTO_POLICY policy_in_force policy = {0};
    TRY(require_lasting_credentials(&how));
    note_what_is_left_out(&how);
    policy_flags flags = settings_policy_flags(s);
    TRY(policy_store_at_init(a, &flags, predecessor));
    TRY(archive_policy(a, &policy));
    /* A branch has no policy of its own, so what it was given must outrank the main archive's. */
    how.knows_policy = !archive_branch_name(a);
    how.record = policy.record;
    export(&how, out);
    return NULL;
}
