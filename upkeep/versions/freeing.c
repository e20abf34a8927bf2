/*
 * Old versions are the way back from a mistake or a stolen key, so they are removed only under three
 * conditions.
 *
 * - The object has been deleted for a good while. The archive's policy can shorten that to a week and no
 * further, since a stolen key can change the policy.
 * - Retention has given it up: it is WAL that the record of expiry names, or a backup that starts in such
 * WAL and that no listed backup needs. Tails and the records of finished jobs go too.
 * - No lifecycle rule says how long old versions last, unless the user has set the delay.
 */
#include "upkeep/versions/freeing.h"

#include <string.h>

#include "archive/lease_record.h"
#include "archive/policy.h"
#include "base/log.h"
#include "base/task.h"
#include "base/text.h"
#include "upkeep/versions/histories.h"
#include "wal/objects/expired.h"

#define DAY_SECONDS 86400.0
#define DEFAULT_DELAY (30 * DAY_SECONDS)
#define SHORTEST_STORED_DELAY (7 * DAY_SECONDS)

typedef struct {
    archive *archive;
    bool frees_all;
    atomic_size_t freed, refused;
    _Atomic uint64_t bytes;
} freeing;

err *freeing_delay_parse(const policy_in_force *policy, double *seconds)
{
    const char *text = policy->text[POLICY_FREE_DELETED_AFTER];
    /* "enabled" and "disabled" are the values of WAL-G's S3_ENABLE_VERSIONING. */
    if (!text || strcasecmp(text, "enabled") == 0)
        return NULL;
    *seconds = -1;
    if (strcasecmp(text, "never") == 0 || strcasecmp(text, "off") == 0 || strcasecmp(text, "disabled") == 0)
        return NULL;
    *seconds = 0;
    if (strcasecmp(text, "now") != 0)
        TRY(err_hint(
            err_wrap(parse_period(text, seconds), "%s", policy_entry_name(POLICY_FREE_DELETED_AFTER)),
            "write a period such as 30d, or \"now\" or \"never\""));
    if (policy->source[POLICY_FREE_DELETED_AFTER] == POLICY_FROM_ARCHIVE)
        *seconds = MAX(*seconds, SHORTEST_STORED_DELAY);
    return NULL;
}

/* Negative if nothing is to be freed. */
static err *find_delay(const freeing *f, double *seconds)
{
    AUTO_POLICY policy_in_force policy = policy_resolve(&archive_settings(f->archive)->policy, NULL);
    store_protection bucket;
    TRY(store_read_protection(archive_store(f->archive), &bucket));
    *seconds = -1;
    if (bucket.keeps_versions == BUCKET_NO)
        return NULL;
    if (!f->frees_all) {
        *seconds = bucket.ends_versions == BUCKET_NO ? DEFAULT_DELAY : -1;
        TRY(archive_policy(f->archive, &policy));
    }
    TRY(freeing_delay_parse(&policy, seconds));
    if (f->frees_all && *seconds != 0 && bucket.keeps_versions == BUCKET_YES)
        log_info(
            "the bucket keeps old versions, so `wal-c undelete` can bring it back; to free the space, run "
            "this again with --free-deleted-after now");
    return NULL;
}

/* Oldest first and the deletion last, so that a run which stops half way uncovers nothing. */
static err *free_key(void *context, size_t index, void *keys)
{
    freeing *f = context;
    const key_history *h = (key_history *)keys + index;
    for (size_t i = h->count; i-- > 0;) {
        err *e = store_remove_version(archive_store(f->archive), &h->versions[i]);
        if (e) {
            f->refused++;
            return err_ignore(ERR_DENIED, e);
        }
        f->bytes += h->versions[i].size;
    }
    f->freed++;
    return NULL;
}

/*
 * A backup can outlive its own WAL, as the base of a later one. An incremental's name ends with the segment
 * in which its base starts, and the base's key sorts first.
 */
static void find_needed_backups(const archive_history *stored, strings *segments)
{
    for (size_t i = stored->keys.count; i-- > 0;) {
        const key_history *h = &stored->keys.items[i];
        if (h->role != ROLE_SENTINEL || !text_starts_with(h->key, BACKUP_FOLDER))
            continue;
        label start = backup_name_segment(h->key + strlen(BACKUP_FOLDER));
        const char *base = strstr(h->key, "_D_");
        if (!key_now(h) && !strings_contain(segments, start.text))
            continue;
        strings_add(segments, str_copy(start.text));
        if (base)
            strings_add(segments, str_format("%.*s", SEGMENT_NAME_LENGTH, base + strlen("_D_")));
    }
}

static bool is_given_up(const key_history *h, const wal_ranges *expired, const strings *needed_backups,
                        uint32_t segment_size)
{
    wal_name name;
    if (text_starts_with(h->key, BACKUP_FOLDER) &&
        strings_contain(needed_backups, backup_name_segment(h->key + strlen(BACKUP_FOLDER)).text))
        return false;
    if (h->role == ROLE_TAIL || h->role == ROLE_PASSING)
        return true;
    return segment_size && key_segment(h, &name) &&
           wal_ranges_hold(expired, name.timeline, wal_name_start(&name, segment_size));
}

static err *free_due(freeing *f)
{
    double delay = -1;
    TRY(find_delay(f, &delay));
    if (delay < 0)
        return NULL;
    AUTO_ARCHIVE_HISTORY archive_history stored = {0};
    AUTO_WAL_RANGES wal_ranges expired = {0};
    cluster_identity owner = {0};
    TRY(f->frees_all ? NULL : archive_owner(f->archive, &owner));
    TRY(f->frees_all ? NULL : expiry_record_add_wal(f->archive, &expired));
    TRY(archive_history_load(f->archive, &stored));
    instant due = archive_now(f->archive) - (instant)(delay * MICROS_PER_SECOND);
    AUTO_STRINGS strings needed_backups = {0};
    find_needed_backups(&stored, &needed_backups);
    size_t count = 0;
    VEC_EACH (h, &stored.keys)
        if (!key_now(h) && (delay == 0 || store_version_is_by(h->versions, due)) &&
            (f->frees_all || is_given_up(h, &expired, &needed_backups, owner.segment_size)))
            stored.keys.items[count++] = *h;
    return run_for_each(archive_engine(f->archive)->size.upload_connections, stored.keys.items, count,
                        free_key, f);
}

static void free_and_report(freeing *f)
{
    err *e = store_may_keep_versions(archive_store(f->archive)) ? free_due(f) : NULL;
    log_and_free(err_is(e, ERR_DENIED) ? LOG_DEBUG : LOG_WARNING, err_wrap(e, "old versions are not freed"));
    if (f->freed > 0)
        log_info("freed %s, the old versions of %zu deleted objects", format_size(f->bytes).text, f->freed);
    if (f->refused > 0)
        log_info("the old versions of %zu deleted objects stay: they are locked, or this key may not remove "
                 "versions",
                 f->refused);
}

void free_expired_versions(archive *a)
{
    free_and_report(&(freeing){a});
}

void free_all_versions(archive *a)
{
    free_and_report(&(freeing){a, .frees_all = true});
}
