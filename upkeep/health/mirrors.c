#include <inttypes.h>
#include <stdio.h>

#include "archive/fan_out.h"
#include "archive/lease_record.h"
#include "archive/mirror_record.h"
#include "archive/united.h"

#include "upkeep/health/examination.h"
#include "upkeep/mirror/difference.h"

/* What is younger is on its way. */
#define WARNING_SECONDS 60
/* Unless the user gives a limit. */
#define FAILURE_SECONDS 3600

#define CATCH_UP_HINT                                                                                        \
    "the server's host catches it up by itself; `wal-c copy --catch-up` does so now, and says what is wrong"

/* What is older than the mirror has been missing only since then. */
static mirror_lag lag_of(const shortfall *lack, archive *holder, instant since)
{
    instant age = lack->oldest ? archive_now(holder) - lack->oldest : 0;
    age = since ? MIN(age, clock_now() - since) : age;
    return (mirror_lag){shortfall_wal_count(lack), lack->bytes, lack->backups.count,
                        (double)MAX(age, 0) / MICROS_PER_SECOND};
}

static double limit_of(const examination *x)
{
    return x->request->max_lag >= 0 ? MAX(x->request->max_lag, WARNING_SECONDS) : FAILURE_SECONDS;
}

static void judge_lag(const examination *x, const mirror_lag *lag, const archive *lagging,
                      const archive *other)
{
    if (lag->seconds <= WARNING_SECONDS)
        return;
    err *e =
        err_hint(err_new(ERR_TRANSIENT,
                         "%s is %s behind %s: it lacks %" PRIu64 " WAL file(s) and %" PRIu64 " backup(s)",
                         archive_location(lagging), format_duration(lag->seconds).text,
                         archive_location(other), lag->files, lag->backups),
                 CATCH_UP_HINT);
    (lag->seconds > limit_of(x) ? condition_fail : condition_warn)(x->all, CONDITION_MIRRORS, e);
}

/* Takes over `e`. An outage may pass, but any other cause needs somebody. */
static err *judge_unreached(archive *first, const examination *x, mirror_health *out, err *e)
{
    AUTO_ARCHIVE_DIFFERENCE archive_difference d = {0};
    if (err_is(e, ERR_CANCELLED))
        return e;
    err *failure = archive_difference_recall(first, out->name, &d);
    out->behind = lag_of(&d.lacks[1], first, 0);
    bool may_pass = err_is(e, ERR_TRANSIENT) && out->behind.seconds <= limit_of(x);
    e = err_hint(
        err_wrap(e, "%s may be %s behind", out->name, format_duration(out->behind.seconds).text),
        "it is caught up when it is back; `wal-c policy --mirrors` takes it out of the list for good");
    (may_pass ? condition_warn : condition_fail)(x->all, CONDITION_MIRRORS, e);
    return failure;
}

static err *examine_mirror(archive *first, mirror *m, const examination *x, mirror_health *out)
{
    AUTO_ARCHIVE_DIFFERENCE archive_difference d = {0};
    archive *other = NULL;
    snprintf(out->name, sizeof out->name, "%s", mirror_name(m));
    err *e = mirror_reach(m, &other);
    if (e || (e = archive_difference_find(first, other, &d)))
        return judge_unreached(first, x, out, e);
    out->is_reached = true;
    out->behind = lag_of(&d.lacks[1], first, mirror_since(other));
    out->ahead = lag_of(&d.lacks[0], other, mirror_since(other));
    judge_lag(x, &out->behind, other, first);
    judge_lag(x, &out->ahead, first, other);
    return NULL;
}

err *examine_mirrors(archive *a, const examination *x)
{
    mirror_healths *all = &x->health->mirrors;
    mirror_set mirrors;
    /* A restore would stop at a failover storage that does not answer. */
    condition_fail(x->all, CONDITION_MIRRORS, archive_silence(a));
    a = archive_plain(a);
    err *e = archive_mirrors(a, &mirrors);
    if (err_is(e, ERR_INVALID) || err_is(e, ERR_CORRUPT)) {
        condition_fail(x->all, CONDITION_MIRRORS, e);
        return NULL;
    }
    TRY(e);
    for (size_t i = 0; i < mirrors.count; i++)
        if (!mirror_is_failover(mirrors.items[i]))
            TRY(examine_mirror(a, mirrors.items[i], x, &all->items[all->count++]));
    if (all->count > 0)
        condition_ok(x->all, CONDITION_MIRRORS, "%zu in service, and none is more than a minute behind",
                     all->count);
    return NULL;
}
