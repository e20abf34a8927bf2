/*
 * Brings the policy to every writer without costing the hooks a request.
 *
 * The numbered records are the truth, but finding the newest takes two requests. Every writer of WAL reads
 * the marker anyway, and a resident one does so again every OWNER_FRESH_SECONDS. So the marker holds a copy
 * of the newest record. Replacing the marker can undo another's replacement, so whoever has written it looks
 * at the records once more, and writes again if there is a newer one.
 *
 * The store asks this file about each new object, so no command can forget the policy. If the policy cannot
 * be read, WAL and backups are not written. Short-lived records, such as leases, still are: they are
 * never locked, and a restore needs them.
 */
#include "archive/policy.h"

#include <inttypes.h>
#include <string.h>

#include "archive/lease_record.h"
#include "archive/marker.h"
#include "archive/record.h"
#include "archive/state.h"
#include "archive/terms.h"
#include "base/log.h"
#include "base/path.h"
#include "base/text.h"

/*
 * How long the policy is trusted by a process that writes without claiming the archive. It is longer than
 * OWNER_FRESH_SECONDS, so one that does claim makes no further request.
 */
#define KNOWN_SECONDS 300
#define MOST_PUBLICATIONS 20
#define HIGHEST_LEVEL 19

/* `is_recent` may be NULL. */
static json_t *known_record(archive *main, bool *is_recent)
{
    pthread_mutex_lock(&main->policy.lock);
    json_t *record = json_incref(main->policy.record);
    if (is_recent)
        *is_recent = clock_elapsed() < main->policy.known_until;
    pthread_mutex_unlock(&main->policy.lock);
    return record;
}

/* A codec or level that only a later release knows does not stop archiving: readers take any codec. */
static envelope form_by(const archive *main, const json_t *record)
{
    AUTO_POLICY policy_in_force policy = policy_resolve(&main->config->policy, json_incref((json_t *)record));
    const char *name = policy.text[POLICY_COMPRESSION];
    unsigned level = main->config->compression_level;
    err_free(policy_number(&policy, POLICY_COMPRESSION_LEVEL, &level));
    return (envelope){codec_named(name ? name : main->config->compression), (int)MIN(level, HIGHEST_LEVEL),
                      &main->keys};
}

/* Takes over `record`. */
static void remember(archive *main, json_t *record)
{
    pthread_mutex_lock(&main->policy.lock);
    codec before = form_by(main, main->policy.record).codec, now = form_by(main, record).codec;
    json_decref(main->policy.record);
    main->policy.record = record;
    main->policy.known_until = clock_elapsed() + KNOWN_SECONDS;
    pthread_mutex_unlock(&main->policy.lock);
    if (now != before)
        main->likely_codec = now;
}

void policy_note_copy(archive *main, json_t *copy)
{
    if (!copy || err_succeeded(policy_check_record(copy))) {
        remember(main, copy);
        return;
    }
    json_decref(copy);
    pthread_mutex_lock(&main->policy.lock);
    main->policy.known_until = 0;
    pthread_mutex_unlock(&main->policy.lock);
}

/* `*out` is NULL if the archive has no marker yet. */
static err *get_marker(archive *main, json_t **out)
{
    return err_ignore(ERR_NOT_FOUND, record_get_fresh(main->store, MARKER_KEY, MARKER_LIMIT, out));
}

static err *learn(archive *main)
{
    AUTO_JSON json_t *marker = NULL;
    TRY(get_marker(main, &marker));
    json_t *record = json_object_get(marker, MARKER_POLICY);
    if (marker && (!record || err_succeeded(policy_check_record(record))))
        json_incref(record);
    else
        TRY(policy_read_newest(main->store, &record));
    remember(main, record);
    return NULL;
}

err *archive_policy(archive *a, policy_in_force *out)
{
    bool is_recent = false;
    err *e = NULL;
    json_t *record = known_record(a->main, &is_recent);
    if (!is_recent && !(e = learn(a->main))) {
        json_decref(record);
        record = known_record(a->main, NULL);
    }
    *out = policy_resolve(&a->main->config->policy, record);
    return err_wrap(e, "read the policy");
}

err *archive_policy_afresh(archive *a, policy_in_force *out)
{
    archive *main = a->main;
    AUTO_POLICY policy_in_force published = {0};
    json_t *newest = NULL;
    TRY(archive_policy(main, &published));
    TRY(policy_read_newest(main->store, &newest));
    *out = policy_resolve(&main->config->policy, newest);
    if (policy_version(published.record) <= policy_version(newest))
        return NULL;
    return err_hint(err_new(ERR_CORRUPT,
                            "version %" PRIu64 " of the policy is missing from %s/" POLICY_FOLDER,
                            policy_version(published.record), store_location(main->store)),
                    "`wal-c st cat " MARKER_KEY
                    "` shows it; setting any entry with `wal-c policy` stores all of it again");
}

envelope archive_form_now(archive *a)
{
    AUTO_JSON json_t *record = known_record(a->main, NULL);
    return form_by(a->main, record);
}

/* A lock on these would only pile up versions, and keep readers and expiry hosts from writing them. */
static bool is_short_lived(const char *key)
{
    static const char *const places[] = {OWN_FOLDER "leases/",      OWN_FOLDER "findings/",
                                         OWN_FOLDER "terms/",       OWN_FOLDER "last-drill.json",
                                         OWN_FOLDER "expired.json", OWN_FOLDER "conditional-write-probe",
                                         OWN_FOLDER "mirrors/"};
    for (size_t i = 0; i < COUNT_OF(places); i++)
        if (strstr(key, places[i]))
            return true;
    return false;
}

err *archive_object_rules(archive *a, object_rules *out)
{
    AUTO_POLICY policy_in_force policy = {0};
    s3_config config = a->main->config->store.s3;
    TRY(archive_policy(a, &policy));
    policy_configure_store(&policy, &config);
    return err_hint(err_wrap(object_rules_parse(&config, out), "the archive's policy"),
                    "correct it with `wal-c policy`");
}

/*
 * The storage class is for what takes room: WAL segments, the parts of backups, and objects that users put
 * there. Everything else is small and is read by every job, so it must not be cold. The probe of `check` has
 * the class too, so that it fails if the store lacks that class or cannot read from it.
 */
static void fit_rules_to_object(const char *key, object_rules *rules)
{
    const char *name = path_base(key), *folder_end = name > key ? name - 1 : key;
    AUTO_FREE char *folder = str_format("/%.*s/", (int)(folder_end - key), key);
    bool is_in_wal = text_ends_with(folder, "/" WAL_FOLDER),
         is_history = is_in_wal && strstr(name, ".history");
    bool is_ours = is_in_wal || text_starts_with(key, BACKUP_FOLDER) || text_starts_with(key, OWN_FOLDER);
    bool is_segment = is_in_wal && !is_history && !strstr(name, ".backup") && !strstr(name, ".whole") &&
                      !strstr(name, ".minimal");
    bool is_probe = text_starts_with(key, OWN_FOLDER "check-");
    /* Metadata escapes server-side encryption, so nothing that holds rows is a record. */
    rules->is_record = is_history || strstr(folder, "/" TERMS_FOLDER) || strstr(folder, "/" LEASE_FOLDER) ||
                       (is_ours && text_ends_with(name, ".json"));
    if (is_ours && !is_segment && !is_probe && !text_ends_with(folder, "/tar_partitions/"))
        str_replace(&rules->storage_class, NULL);
}

static err *rules_for_object(void *context, const char *key, object_rules *out)
{
    archive *main = context;
    err *e = archive_object_rules(main, out);
    if (e && (!is_short_lived(key) || err_is(e, ERR_CANCELLED)))
        return e;
    if (e) {
        log_and_free(LOG_DEBUG, e);
        TRY(object_rules_parse(&main->config->store.s3, out));
    }
    if (is_short_lived(key))
        out->locked_seconds = 0;
    fit_rules_to_object(key, out);
    return NULL;
}

void archive_follow_policy_of(archive *a, archive *other)
{
    store_follow_rules(a->main->store, rules_for_object, other->main);
}

void policy_attach(archive *main)
{
    main->policy.lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
    main->form = form_by(main, NULL);
    store_follow_rules(main->store, rules_for_object, main);
}

/* An archive that has no marker yet gets its copy from `policy_for_new_marker`. */
static err *write_copy(archive *main, json_t *record)
{
    AUTO_JSON json_t *marker = NULL;
    TRY(get_marker(main, &marker));
    remember(main, json_incref(record));
    json_t *copy = json_object_get(marker, MARKER_POLICY);
    if (!json_is_object(marker) || copy == record || json_equal(copy, record))
        return NULL;
    if (record)
        json_object_set(marker, MARKER_POLICY, record);
    else
        json_object_del(marker, MARKER_POLICY);
    return record_replace(main->store, MARKER_KEY, marker, MARKER_LAYOUT);
}

/* `published` is the version that this process has just put into the marker. */
static err *publish_newer(archive *main, uint64_t published)
{
    for (int round = 0; round < MOST_PUBLICATIONS; round++) {
        AUTO_JSON json_t *newest = NULL;
        TRY(policy_read_newest(main->store, &newest));
        if (policy_version(newest) <= published)
            return NULL;
        TRY(write_copy(main, newest));
        published = policy_version(newest);
    }
    return err_new(ERR_TRANSIENT, "the policy keeps changing");
}

err *archive_change_policy(archive *a, const json_t *changes)
{
    AUTO_JSON json_t *record = NULL;
    AUTO_POLICY policy_in_force published = {0};
    TRY(archive_policy(a, &published));
    TRY(policy_store_changes(a, published.record, changes, &record));
    err *e = write_copy(a->main, record);
    if (!e)
        e = publish_newer(a->main, policy_version(record));
    return err_hint(err_wrap(e, "the policy is stored, but the servers cannot learn of it yet"),
                    "run the same command again");
}

err *archive_mend_policy(archive *a, bool *was_behind)
{
    AUTO_POLICY policy_in_force before = {0};
    AUTO_POLICY policy_in_force after = {0};
    TRY(archive_policy(a, &before));
    TRY(publish_newer(a->main, policy_version(before.record)));
    TRY(archive_policy(a, &after));
    *was_behind = policy_version(after.record) != policy_version(before.record);
    return NULL;
}

bool policy_can_hold(const archive_config *config, policy_entry entry)
{
    return !config->store.s3.sse_customer_key || !policy_entries_belong_together(entry, POLICY_SSE);
}

json_t *policy_to_pass_on(const json_t *record, const archive_config *from, const archive_config *to)
{
    static const policy_entry of_one_store[] = {POLICY_STORAGE_CLASS, POLICY_SSE, POLICY_SSE_KMS_KEY};
    json_t *entries = record ? json_deep_copy(policy_entries_of(record)) : json_object();
    bool is_same_store = store_configs_share_service(&from->store, &to->store);
    for (size_t i = 0; i < COUNT_OF(of_one_store) && !is_same_store; i++)
        json_object_del(entries, policy_entry_name(of_one_store[i]));
    /* Once stored, an entry that the settings shut out, such as keep-wal, would come into force. */
    AUTO_POLICY policy_in_force wanted = policy_resolve(&to->policy, json_incref((json_t *)record));
    EACH_POLICY_ENTRY (entry) {
        const char *name = policy_entry_name(entry), *own = to->policy.own[entry];
        if (!wanted.text[entry] || policy_entry_is_about_mirrors(entry))
            json_object_del(entries, name);
        else if (own && policy_has_a_say(record, entry) && policy_can_hold(to, entry))
            json_object_set_new(entries, name, json_text(own));
    }
    return entries;
}

/* The marker's copy wins if it is newer, so that deleting a record cannot switch off Object Lock. */
err *policy_for_new_marker(archive *main, json_t **out)
{
    AUTO_JSON json_t *copy = main->claimed ? known_record(main, NULL) : NULL;
    TRY(policy_read_newest(main->store, out));
    if (policy_version(copy) > policy_version(*out)) {
        json_decref(*out);
        *out = json_incref(copy);
    }
    remember(main, json_incref(*out));
    return NULL;
}

err *policy_after_new_marker(archive *main)
{
    AUTO_JSON json_t *written = known_record(main, NULL);
    return publish_newer(main, policy_version(written));
}
