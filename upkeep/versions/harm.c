/*
 * Tells a wipe from an expiry, though both leave deletions.
 *
 * No expiry touches the marker, a backup that is still listed, the newest backup or the WAL after it, and
 * nothing overwrites WAL or a backup's parts. A key of those kinds that is now deleted or changed is a sign
 * of harm. The wipe may have begun with older objects, so its start is sought by going back from the first
 * sign for as long as losses follow each other closely.
 */
#include "upkeep/versions/harm.h"

#include "base/text.h"
#include "upkeep/versions/histories.h"

#define LONGEST_PAUSE (30 * MICROS_PER_SECOND)
/* The finest that stores stamp their versions. */
#define TICK (MICROS_PER_SECOND / 1000)

typedef struct {
    archive *archive;
    bool met_damage;
    archive_history history;
    const key_history *newest_backup;
    wal_name newest_start;
    instant founded; /* what is older belongs to an earlier archive at this address */
} inquiry;

static bool is_no_earlier(const wal_name *name, const wal_name *than)
{
    return name->timeline >= than->timeline &&
           (name->high != than->high ? name->high > than->high : name->low >= than->low);
}

/* Azure does not say when an object was deleted, but it was after the last thing that arrived. */
static instant time_of_untold_deletions(const inquiry *q)
{
    instant latest = 0;
    VEC_EACH (h, &q->history.keys) {
        const store_version *first = key_first_after(h, q->founded);
        if (first && h->role != ROLE_PASSING && h->role != ROLE_VERDICT)
            latest = MAX(latest, first->modified);
    }
    return latest + TICK;
}

/* The version that ended the content which the key should have, or NULL if it still has that. */
static const store_version *loss_of(const inquiry *q, const key_history *h)
{
    const store_version *original = key_first_after(h, q->founded), *kept = h->versions;
    if (!original || original == h->versions)
        return NULL;
    while (kept->is_deletion || kept->size != original->size)
        kept++;
    if (kept != h->versions)
        return kept - 1;
    return q->met_damage && kept + 1 == original ? kept : NULL;
}

/* The marker is rewritten in normal use, so only whether it can be read tells. Its last change is the
 * suspect. */
static const store_version *loss_of_marker(const key_history *h, bool is_sound)
{
    const store_version *loss = h->versions;
    if (h->count == 1 || (is_sound && !loss->is_deletion))
        return NULL;
    while (loss + 2 < h->versions + h->count && loss[1].is_deletion)
        loss++;
    return loss;
}

static bool is_never_lost(const inquiry *q, const key_history *h)
{
    wal_name name;
    if (key_now(h))
        return true;
    if (h->role == ROLE_WAL_FILE)
        return q->newest_backup && key_segment(h, &name) && is_no_earlier(&name, &q->newest_start);
    return h == q->newest_backup ||
           (h->sentinel && key_now(h->sentinel) && key_at(h, key_now(h->sentinel)->modified));
}

static bool holds_data(const key_history *h)
{
    return h->role == ROLE_WAL_FILE || h->role == ROLE_SENTINEL ||
           (h->role == ROLE_IN_BACKUP && h->sentinel && !key_is_metadata(h) &&
            !text_ends_with(h->key, "/resume"));
}

static const key_history *find_marker(const inquiry *q)
{
    VEC_EACH (h, &q->history.keys)
        if (h->role == ROLE_MARKER && !text_starts_with(h->key, BRANCH_FOLDER))
            return h;
    return NULL;
}

static void find_newest_backup(inquiry *q)
{
    instant newest = 0;
    VEC_EACH (h, &q->history.keys) {
        const store_version *first = h->role == ROLE_SENTINEL ? key_first_after(h, q->founded) : NULL;
        wal_name start;
        if (!first || first->modified < newest || !key_segment(h, &start))
            continue;
        newest = first->modified;
        q->newest_backup = h;
        q->newest_start = start;
    }
}

/* A sound marker that follows a deletion is a new archive's, or one that `undelete` has put back. */
static instant time_of_founding(const inquiry *q, const key_history *marker)
{
    bool has_backups = false;
    VEC_EACH (h, &q->history.keys)
        has_backups |= h->role == ROLE_SENTINEL && key_now(h);
    for (size_t i = 1; i < marker->count && has_backups; i++)
        if (marker->versions[i].is_deletion)
            return marker->versions[i].modified;
    return 0;
}

static int compare_descending(const void *a, const void *b)
{
    return COMPARE(*(const instant *)b, *(const instant *)a);
}

static void judge(inquiry *q, bool has_sound_marker, archive_harm *out)
{
    const key_history *marker = find_marker(q);
    q->founded = marker && has_sound_marker && key_now(marker) ? time_of_founding(q, marker) : 0;
    find_newest_backup(q);
    VEC(instant) losses = {0};
    instant start = INT64_MAX, untold = time_of_untold_deletions(q);
    VEC_EACH (h, &q->history.keys) {
        const store_version *loss = h == marker     ? loss_of_marker(h, has_sound_marker)
                                    : holds_data(h) ? loss_of(q, h)
                                                    : NULL;
        if (!loss)
            continue;
        VEC_PUSH(&losses, loss->modified ? loss->modified : untold);
        if (h != marker && !is_never_lost(q, h))
            continue;
        out->objects++;
        start = MIN(start, *VEC_LAST(&losses));
    }
    VEC_SORT(&losses, compare_descending);
    VEC_EACH (loss, &losses)
        if (out->objects > 0 && *loss < start && start - *loss <= LONGEST_PAUSE)
            start = *loss;
    out->last_whole = out->objects > 0 ? start - TICK : 0;
    VEC_FREE(&losses);
}

err *archive_find_harm(archive *a, bool met_damage, archive_harm *out)
{
    inquiry q = {archive_main(a), met_damage};
    store_protection bucket;
    *out = (archive_harm){0};
    TRY(store_read_protection(archive_store(q.archive), &bucket));
    if (bucket.keeps_versions == BUCKET_NO)
        return NULL;
    err *e = archive_history_load(q.archive, &q.history);
    if (!e)
        judge(&q, err_succeeded(archive_owner(q.archive, &(cluster_identity){0})), out);
    archive_history_free(&q.history);
    return e;
}
