#include "upkeep/mirror/owed.h"

#include "archive/fan_out.h"
#include "archive/mirror_record.h"
#include "base/log.h"
#include "upkeep/mirror/difference.h"

/* Takes over `unreachable`, which is NULL if `peer` has answered. */
static err *add_peer(archive *a, const char *name, archive *peer, err *unreachable, bool will_delete,
                     peer_records *out)
{
    AUTO_ARCHIVE_DIFFERENCE archive_difference d = {0};
    err *e = unreachable ? unreachable : archive_difference_find(a, peer, &d);
    if (err_is(e, ERR_CANCELLED))
        return e;
    if (e) {
        log_and_free(LOG_WARNING, err_wrap(e, "keeping all that %s is not known to have", name));
        archive_difference_free(&d);
        TRY(archive_difference_recall(a, name, &d));
    }
    VEC_PUSH(out, (settled_record){0});
    archive_difference_settled(&d, 0, VEC_LAST(out));
    /* Making room in a full store comes first. */
    e = will_delete ? archive_difference_record(&d, 0, name) : NULL;
    log_and_free(LOG_WARNING,
                 err_wrap(err_ignore(ERR_CANCELLED, e), "a deleted backup may come back from %s", name));
    return cancel_check();
}

/* Opened by its own address, a mirror has no settings for the first archive. */
static err *add_first_by_record(archive *a, bool will_delete, peer_records *out)
{
    AUTO_FREE char *first = NULL;
    TRY(archive_mirror_of(a, &first));
    if (!first)
        return NULL;
    err *e = err_hint(err_new(ERR_INVALID, "this is a mirror of %s, which is not asked", first),
                      "`wal-c expire` on that archive asks both; if it is gone for good, `wal-c init` or "
                      "`wal-c policy --mirrors none` on this one ends the mirroring");
    return add_peer(a, FIRST_ARCHIVE_NAME, NULL, e, will_delete, out);
}

err *owed_find(archive *a, bool will_delete, peer_records *out)
{
    archive *first = archive_first(a);
    mirror_set mirrors;
    if (first != a)
        return add_peer(a, FIRST_ARCHIVE_NAME, first, archive_probe(first), will_delete, out);
    TRY(archive_mirrors(a, &mirrors));
    for (size_t i = 0; i < mirrors.count; i++) {
        mirror *m = mirrors.items[i];
        archive *peer = NULL;
        if (mirror_is_failover(m))
            continue;
        err *e = mirror_reach(m, &peer);
        TRY(add_peer(a, mirror_name(m), peer, e, will_delete, out));
    }
    return add_first_by_record(a, will_delete, out);
}

bool owed_backup(const peer_records *peers, const char *name)
{
    VEC_EACH (peer, peers)
        if (!strings_contain(&peer->backups, name))
            return true;
    return false;
}

void owed_add_wal(const peer_records *peers, timeline_id id, wal_ranges *set)
{
    VEC_EACH (peer, peers) {
        AUTO_WAL_RANGES wal_ranges unsettled = {0};
        wal_ranges_add(&unsettled, (wal_range){id, 0, LSN_NEVER});
        wal_ranges_remove_all(&unsettled, &peer->wal);
        VEC_EACH (range, &unsettled)
            wal_ranges_add(set, *range);
    }
}

void peer_records_free(peer_records *peers)
{
    VEC_EACH (peer, peers)
        settled_record_free(peer);
    VEC_FREE(peers);
}
