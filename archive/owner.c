/*
 * Learns which cluster an archive belongs to, and claims the archive for one.
 *
 * Two clusters that share an archive mix up their WAL, and a writer with the wrong key stores what nobody can
 * read. So every writer first checks its cluster and its key against the marker. An archive that only WAL-G
 * has written has no marker, and its owner is inferred from a WAL segment's header or a sentinel.
 *
 * What was learned is trusted for OWNER_FRESH_SECONDS. The first marker is created without overwriting and
 * then read back, so of two clusters that race for an empty archive, one is refused.
 */
#include "archive/archive.h"

#include <inttypes.h>
#include <string.h>

#include "archive/marker.h"
#include "archive/policy.h"
#include "archive/state.h"
#include "archive/wal_objects.h"
#include "base/json.h"
#include "base/log.h"
#include "base/text.h"

#define INFERENCE_OBJECTS 6

static err *read_marker(archive *a)
{
    archive_marker marker;
    TRY(marker_read(a->store, &marker));
    policy_note_copy(a, marker.policy);
    a->owner = marker.owner;
    a->key_id = marker.key_id;
    a->earlier = marker.earlier;
    a->exists = a->claimed = true;
    return NULL;
}

/*
 * Tries a few segments and passes over those that are damaged or need another key, which must not make the
 * whole archive unusable.
 */
static err *infer_from_wal(archive *a, const char *from)
{
    AUTO_WAL_OBJECTS wal_objects some = {0};
    TRY(wal_objects_list(a, from, INFERENCE_OBJECTS, &some));
    a->exists |= some.count > 0;
    VEC_EACH (object, &some) {
        if (object->name.kind != WAL_SEGMENT)
            continue;
        segment_header header;
        err *e = wal_object_header(a, object, &header);
        if (!e || err_is(e, ERR_KEY)) {
            err_free(a->lacks_key);
            a->lacks_key = e ? key_failure_copy(e) : NULL;
        }
        if (!e) {
            a->owner = (cluster_identity){header.system_id, header.segment_size};
            break;
        }
        /* This host may lack the library for WAL-E's segments. */
        e = err_ignore_if(object->codec == CODEC_LZO && err_is(e, ERR_INVALID), e);
        TRY(err_ignore(ERR_KEY, err_ignore(ERR_CORRUPT, e)));
    }
    return NULL;
}

static err *infer_from_sentinel(archive *a, const char *key)
{
    AUTO_BUF buf text = {0};
    AUTO_JSON json_t *sentinel = NULL;
    TRY(store_get(a->store, key, SENTINEL_LIMIT, &text));
    TRY(err_wrap(json_parse_without(&text, SENTINEL_LISTS, &sentinel), "%s", key));
    json_member_u64(sentinel, "SystemIdentifier", &a->owner.system_id);
    return NULL;
}

/* For an archive without a marker. It starts at the newest backup's WAL, which shows the key in use. */
static err *infer_owner(archive *a)
{
    AUTO_LISTING store_listing listing = {0};
    label newest = {""};
    TRY(store_list(a->store, &(store_query){.prefix = BACKUP_FOLDER, .shallow = true}, &listing));
    VEC_EACH (object, &listing) {
        if (!text_ends_with(object->key, SENTINEL_SUFFIX))
            continue;
        a->exists = a->has_backups = true;
        newest = label_of("%.*s", SEGMENT_NAME_LENGTH, strchr(object->key + strlen(BACKUP_FOLDER), '_') + 1);
    }
    TRY(infer_from_wal(a, newest.text));
    if (*newest.text && a->owner.system_id == 0 && !a->lacks_key)
        TRY(infer_from_wal(a, ""));
    for (size_t i = listing.count; i-- > 0 && a->owner.system_id == 0;)
        if (text_ends_with(listing.items[i].key, SENTINEL_SUFFIX))
            TRY(infer_from_sentinel(a, listing.items[i].key));
    return NULL;
}

/* Call with the lock held. */
static err *learn_owner(archive *a)
{
    if (a->exists && clock_elapsed() < a->owner_fresh_until)
        return NULL;
    a->owner = (cluster_identity){0};
    a->exists = a->claimed = a->has_backups = false;
    err_free(a->lacks_key);
    a->lacks_key = NULL;
    a->key_id = 0;
    a->earlier.count = 0;
    a->owner_fresh_until = 0;
    TRY(err_ignore(ERR_NOT_FOUND, read_marker(a)));
    if (!a->claimed)
        TRY(infer_owner(a));
    a->owner_fresh_until = clock_elapsed() + OWNER_FRESH_SECONDS;
    return NULL;
}

err *archive_owner(archive *a, cluster_identity *owner)
{
    if (a->branch_name) {
        TRY(archive_owner(a->main, owner));
        return archive_load_branch(a);
    }
    pthread_mutex_lock(&a->lock);
    err *e = learn_owner(a);
    if (!e && !a->exists)
        e = err_hint(
            err_new(ERR_INVALID, "there is no archive at %s", store_location(a->store)), "%s",
            archive_settings(a)->store.as_of
                ? "check the path, and the time in --as-of; `wal-c undelete` without it names the time to try"
                : "check the path for typing mistakes; `wal-c init` starts a new archive");
    *owner = a->owner;
    pthread_mutex_unlock(&a->lock);
    return err_is(e, ERR_NOT_FOUND) ? err_as(ERR_SYSTEM, e) : e;
}

err *archive_is_established(archive *a, bool *is_established)
{
    a = a->main;
    pthread_mutex_lock(&a->lock);
    err *e = learn_owner(a);
    *is_established = a->claimed || a->has_backups;
    if (!*is_established)
        a->owner_fresh_until = 0;
    pthread_mutex_unlock(&a->lock);
    return e;
}

err *archive_vanished(const archive *a)
{
    return err_hint(
        err_new(ERR_INVALID, "the archive %s, which this server has written to, has vanished",
                store_location(a->main->store)),
        "if its disk is not mounted, mount it; to begin a new archive there, run `wal-c init`, and "
        "then `wal-c backup-push`");
}

err *archive_check_owner(const archive *a, cluster_identity owner, cluster_identity cluster)
{
    err *e = NULL;
    if (owner.system_id && owner.system_id != cluster.system_id)
        e = err_new(ERR_INVALID,
                    "the archive %s belongs to another cluster: its system identifier is %" PRIu64
                    ", and this cluster's is %" PRIu64,
                    store_location(a->store), owner.system_id, cluster.system_id);
    else if (owner.segment_size && owner.segment_size != cluster.segment_size)
        e = err_new(ERR_INVALID, "the archive %s holds WAL segments of %s, and this cluster's have %s",
                    store_location(a->store), format_size(owner.segment_size).text,
                    format_size(cluster.segment_size).text);
    return err_hint(e,
                    "if another server or archive was meant, name it with -D, --cluster or --archive; in a "
                    "server's environment, WALC_ARCHIVE outranks its settings file; "
                    "a cluster made by initdb or pg_upgrade needs an archive of its own: run "
                    "`wal-c init --archive NEW_PATH`, then `wal-c backup-push`");
}

/* Where the archive is encrypted to several OpenPGP keys, any one of them is enough. */
static err *holds_a_member(const archive *a, bool *holds)
{
    archive_marker marker;
    TRY(err_ignore(ERR_NOT_FOUND, marker_read(a->store, &marker)));
    json_decref(marker.policy);
    for (size_t i = 0; i < marker.members.count && !*holds; i++)
        TRY(keyring_holds(a->form.keys, marker.members.ids[i], holds));
    return NULL;
}

/* A forgotten key would store plain text, and a mistyped one WAL that nobody can read. */
static err *check_key(const archive *a)
{
    bool holds = a->key_id == 0;
    if (a->lacks_key && !a->claimed)
        return key_failure_copy(a->lacks_key);
    TRY(a->key_id ? keyring_holds(a->form.keys, a->key_id, &holds) : NULL);
    TRY(!holds && key_id_kind(a->key_id) == CIPHER_OPENPGP ? holds_a_member(a, &holds) : NULL);
    if (holds)
        return NULL;
    return err_wrap(keyring_lacks(a->form.keys, a->key_id), "the archive %s", store_location(a->store));
}

err *archive_check_key(archive *a)
{
    a = a->main;
    pthread_mutex_lock(&a->lock);
    err *e = learn_owner(a);
    if (!e)
        e = check_key(a);
    pthread_mutex_unlock(&a->lock);
    return e;
}

static bool has_given_up(const archive *a, uint64_t key_id)
{
    for (size_t i = 0; i < a->earlier.count; i++)
        if (a->earlier.ids[i] == key_id)
            return true;
    return false;
}

static earlier_keys keys_before(const archive *a, uint64_t next)
{
    earlier_keys keys = {{a->key_id}, a->claimed};
    for (size_t i = 0; i < a->earlier.count && keys.count < COUNT_OF(keys.ids); i++)
        if (a->earlier.ids[i] != next)
            keys.ids[keys.count++] = a->earlier.ids[i];
    return keys;
}

/* Only a warning: refusing would stop archiving, and whoever has the earlier key can still read the WAL. */
static void warn_of_earlier_key(archive *a)
{
    if (!a->warned_of_key)
        log_warning("the archive's key has been changed, and this process still writes %s; give it the new "
                    "settings and restart it, or run `wal-c check` with these to go back",
                    keyring_writer(a->form.keys) ? "with an earlier one" : "without one");
    a->warned_of_key = true;
}

static err *claim(archive *a, cluster_identity cluster, bool may_go_back)
{
    uint64_t key_id = 0;
    key_ids members;
    TRY(keyring_prepare_writer(a->form.keys, &key_id, &members));
    /* Read the marker again before changing the key that it records. */
    if (a->claimed && a->key_id != key_id && !has_given_up(a, key_id))
        a->owner_fresh_until = 0;
    TRY(learn_owner(a));
    if (a->was_claimed && !a->claimed && !a->has_backups) {
        a->owner_fresh_until = 0;
        return archive_vanished(a);
    }
    TRY(archive_check_owner(a, a->owner, cluster));
    /* WAL-G's objects name their OpenPGP key, so its public half is enough to go on from them. */
    TRY(key_failure_is_for_public_key(a->lacks_key) && !a->claimed ? NULL : check_key(a));
    if (a->claimed && a->key_id == key_id)
        return NULL;
    if (has_given_up(a, key_id) && !may_go_back) {
        warn_of_earlier_key(a);
        return NULL;
    }
    archive_marker wanted = {a->claimed ? a->owner : cluster, key_id, keys_before(a, key_id),
                             .members = members};
    AUTO_JSON json_t *policy = NULL;
    TRY(policy_for_new_marker(a, &policy));
    wanted.policy = policy;
    store_require_key(a->store, NULL);
    TRY(marker_write(a->store, &wanted, a->claimed));
    /* Another cluster may have won the race. */
    TRY(read_marker(a));
    TRY(policy_after_new_marker(a));
    TRY(check_key(a));
    return archive_check_owner(a, a->owner, cluster);
}

static err *claim_main(archive *a, cluster_identity cluster, bool may_go_back)
{
    TRY(archive_load_branch(a));
    a = a->main;
    pthread_mutex_lock(&a->lock);
    err *e = claim(a, cluster, may_go_back);
    a->was_claimed |= !e;
    if (!e)
        store_require_key(a->store, MARKER_KEY);
    pthread_mutex_unlock(&a->lock);
    return e;
}

err *archive_claim(archive *a, cluster_identity cluster)
{
    return claim_main(a, cluster, false);
}

err *archive_claim_afresh(archive *a, cluster_identity cluster)
{
    return claim_main(a, cluster, true);
}

/* A member of `cluster` that is unknown, and so 0, is taken to match. */
static err *check_copy(const archive *a, cluster_identity cluster)
{
    cluster.system_id = cluster.system_id ? cluster.system_id : a->owner.system_id;
    cluster.segment_size = cluster.segment_size ? cluster.segment_size : a->owner.segment_size;
    err *e = archive_check_owner(a, a->owner, cluster);
    err *plain = e ? err_new(ERR_INVALID, "%s", err_message(e)) : NULL;
    err_free(e);
    return err_hint(plain, "copy to a new place");
}

static err *claim_as_copy(archive *a, const archive *original, cluster_identity cluster)
{
    bool written = false;
    a->owner_fresh_until = 0;
    TRY(learn_owner(a));
    TRY(check_copy(a, cluster));
    AUTO_JSON json_t *policy = NULL;
    TRY(policy_for_new_marker(a, &policy));
    TRY(marker_copy(original->store, a->store, policy, &written));
    if (written) {
        TRY(read_marker(a));
        TRY(policy_after_new_marker(a));
    }
    return check_copy(a, cluster);
}

err *archive_claim_as_copy(archive *a, archive *original)
{
    cluster_identity cluster;
    TRY(archive_owner(original, &cluster));
    pthread_mutex_lock(&a->lock);
    err *e = claim_as_copy(a, original, cluster);
    pthread_mutex_unlock(&a->lock);
    return e;
}
