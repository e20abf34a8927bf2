#include "upkeep/mirror/release.h"

#include "archive/fan_out.h"
#include "archive/mirror_record.h"
#include "base/log.h"
#include "base/text.h"
#include "upkeep/mirror/supply.h"

static bool is_among(const archive *a, const mirror_set *mirrors)
{
    for (size_t i = 0; i < mirrors->count; i++) {
        archive *other = NULL;
        if (err_succeeded(mirror_open(mirrors->items[i], &other)) &&
            text_equal(store_identity(archive_store(a)), store_identity(archive_store(other))))
            return true;
    }
    return false;
}

static err *take_back_wal(archive *first, archive *leaving, bool is_last)
{
    AUTO_ARCHIVE_DIFFERENCE archive_difference d = {0};
    copy_totals totals = COPY_TOTALS_NONE;
    TRY(archive_difference_find(first, leaving, &d));
    err *e = supply_wal(&d, 0, &totals);
    if (!e && is_last && d.lacks[0].backups.count > 0)
        log_warning("%zu backup(s) are only in %s; `wal-c copy --from` it brings them",
                    d.lacks[0].backups.count, archive_location(leaving));
    if (!e && totals.problems.count > 0)
        e = err_hint(
            err_new(ERR_CORRUPT, "WAL that only it has cannot be taken back: %s", totals.problems.items[0]),
            "set the key that it needs; to give that WAL up, remove it from the mirror with `wal-c st rm`");
    copy_totals_free(&totals);
    return e;
}

static err *release(archive *first, mirror *m, const mirror_set *staying)
{
    archive *leaving = NULL;
    err *e = mirror_open(m, &leaving);
    if (!e && is_among(leaving, staying))
        return NULL;
    if (e || (e = archive_probe(leaving))) {
        log_and_free(
            LOG_WARNING,
            err_hint(err_wrap(e, "giving up the mirror %s, with any WAL that only it has", mirror_name(m)),
                     "`wal-c check` shows whether the archive has a gap"));
        return cancel_check();
    }
    /*
     * A writer that passes the first archive by looks for the record after it has stored (archive/fan_out.h).
     * So whatever it has acknowledged is there by the time of the second pass.
     */
    TRY(take_back_wal(first, leaving, false));
    TRY(mirror_record_remove(leaving));
    e = take_back_wal(first, leaving, true);
    if (e)
        log_and_free(LOG_WARNING, mirror_record_put(leaving));
    return e;
}

err *mirrors_release_others(archive *first)
{
    archive_config config = *archive_settings(first);
    archive *as_stored = NULL;
    mirror_set staying, stored = {0};
    config.policy.own[POLICY_MIRRORS] = config.policy.fallback[POLICY_MIRRORS] = NULL;
    TRY(archive_mirrors(first, &staying));
    TRY(archive_open(&config, &as_stored));
    /* A list that cannot be read is mended by this very change. */
    err *e = err_ignore(ERR_INVALID, archive_mirrors(as_stored, &stored));
    for (size_t i = 0; i < stored.count && !e; i++)
        if (!mirror_is_failover(stored.items[i]))
            e = err_wrap(release(first, stored.items[i], &staying), "release the mirror %s",
                         mirror_name(stored.items[i]));
    archive_close(as_stored);
    return e;
}
