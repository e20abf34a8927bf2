/*
 * While an archive is noted as down, the server's WAL passes it by. It stays so until its WAL has been
 * copied, so that the WAL arrives in order, and a store that is too slow to keep up never holds the server
 * back. That is why all WAL comes first, and backups only after the notes are gone.
 */
#include "upkeep/mirror/catch_up.h"

#include <math.h>

#include "archive/fan_out.h"
#include "archive/outages.h"
#include "base/log.h"
#include "base/text.h"
#include "base/timer.h"
#include "recovery/branch/delete.h"
#include "upkeep/copy/branch.h"
#include "upkeep/mirror/set_up.h"
#include "upkeep/mirror/supply.h"
#include "wal/objects/stamp.h"

#define MOST_PASSES 10

static err *open_to_feed(archive *a, archive **out)
{
    return archive_open_apart(a, archive_engine(a)->size.memory / 2, INFINITY, out);
}

/* Leaves in `d` the difference from before the last pass. */
static err *level_wal(archive *a, archive *b, archive_difference *d, copy_totals *totals)
{
    for (int pass = 0; pass < MOST_PASSES; pass++) {
        uint64_t before = totals->wal_files;
        archive_difference_free(d);
        TRY(archive_difference_find(a, b, d));
        TRY(supply_wal(d, 0, totals));
        TRY(archive_is_failover(b) ? NULL : supply_wal(d, 1, totals));
        if (totals->wal_files - before <= UPLOAD_AHEAD_WINDOW)
            return NULL;
    }
    return err_new(ERR_TRANSIENT, "WAL is written faster than it can be copied");
}

err *mirrors_share_wal(archive *a, archive *b)
{
    AUTO_ARCHIVE_DIFFERENCE archive_difference d = {0};
    copy_totals totals = COPY_TOTALS_NONE;
    archive *apart = NULL;
    TRY(open_to_feed(b, &apart));
    err *e = level_wal(a, apart, &d, &totals);
    if (!e && totals.problems.count > 0)
        e = err_new(ERR_CORRUPT, "%s", totals.problems.items[0]);
    archive_close(apart);
    copy_totals_free(&totals);
    return e;
}

static bool lacks_anything(const shortfall *s)
{
    return shortfall_wal_count(s) + s->backups.count + s->expired.count > 0;
}

static err *level_all(archive *first, archive *other, copy_totals *totals)
{
    AUTO_ARCHIVE_DIFFERENCE archive_difference d = {0};
    TRY(level_wal(first, other, &d, totals));
    if (archive_is_failover(other))
        return NULL;
    TRY(supply_backups(&d, 0, totals));
    TRY(supply_backups(&d, 1, totals));
    TRY(supply_marks(first, other));
    if (lacks_anything(&d.lacks[0]) || lacks_anything(&d.lacks[1])) {
        archive_difference_free(&d);
        TRY(archive_difference_find(first, other, &d));
    }
    TRY(archive_difference_record(&d, 0, archive_mirror_name(other)));
    return archive_difference_record(&d, 1, FIRST_ARCHIVE_NAME);
}

/* A branch that was reset, or deleted and made anew, has given up what the mirror has under its name. */
static err *pass_branch_on(archive *first, archive *other, const branch_record *branch, copy_totals *totals)
{
    store *s = archive_store(archive_main(other));
    branch_record there;
    err *e = branch_record_get(s, branch->name, &there);
    bool is_new = err_is(e, ERR_NOT_FOUND), is_another = !e && there.created != branch->created;
    bool has_changed = !e && !is_another && branch_record_has_changed(&there, branch);
    branch_record_free(&there);
    TRY(err_ignore(ERR_NOT_FOUND, e));
    if (is_another)
        TRY(branch_delete(archive_main(other), &(branch_deletion){branch->name, true, true},
                          &(deletion_totals){0}));
    if (is_new || is_another)
        TRY(err_ignore(ERR_CONFLICT, branch_record_create(s, branch)));
    TRY(has_changed ? branch_record_replace(s, branch) : NULL);
    copy_pair pair = {first, other, totals};
    return branch_copy_recipe(&pair, &(content_rules){.changes_key = !archives_share_key(first, other)});
}

static err *level_branch(archive *first, archive *other, const branch_record *branch, copy_totals *totals)
{
    archive *ours = archive_open_branch(archive_main(first), branch->name);
    archive *theirs = archive_open_branch(archive_main(other), branch->name);
    err *e = archive_is_failover(other) ? NULL : pass_branch_on(ours, theirs, branch, totals);
    if (!e)
        e = level_all(ours, theirs, totals);
    if (!e) {
        archive_note_answer(ours);
        archive_note_answer(theirs);
    }
    archive_close(ours);
    archive_close(theirs);
    return err_wrap(e, "branch %s", branch->name);
}

static int compare_by_age(const void *a, const void *b)
{
    return COMPARE(((const branch_record *)a)->created, ((const branch_record *)b)->created);
}

/* What a branch inherits is there before it. One that fails must not hold up the others. */
static err *level_branches(archive *first, archive *other, copy_totals *totals)
{
    AUTO_BRANCH_RECORDS branch_records branches = {0};
    err *failure = NULL;
    TRY(branch_records_list(archive_store(archive_main(first)), &branches));
    VEC_SORT(&branches, compare_by_age);
    VEC_EACH (branch, &branches)
        if (!archive_branch_name(first) || text_equal(branch->name, archive_branch_name(first)))
            failure = err_first(failure, level_branch(first, other, branch, totals));
    return failure;
}

typedef struct {
    archive *first;
    archive *other; /* opened apart */
    copy_totals *totals;
    err *failure;
} pairing;

static err *renew_outages(void *argument)
{
    const pairing *p = argument;
    archive *both[] = {p->first, p->other};
    for (size_t i = 0; i < COUNT_OF(both); i++)
        if (archive_is_down(both[i]))
            archive_note_outage(both[i]);
    return NULL;
}

/* Both have just answered, so even after a failure they are better written to than passed by. The exception
 * is one that holds another server's timeline under this one's number. */
static err *bring_back_into_service(pairing *p)
{
    AUTO_ARCHIVE_DIFFERENCE archive_difference d = {0};
    timer renewal;
    if (archive_branch_name(p->first) || (!archive_is_down(p->first) && !archive_is_down(p->other)))
        return NULL;
    timer_start(&renewal, NULL, OUTAGE_SECONDS / 3.0, renew_outages, p);
    err *e = level_wal(p->first, p->other, &d, p->totals);
    timer_stop(&renewal);
    if (err_is(e, ERR_CONFLICT))
        return err_first(e, renew_outages(p));
    if (!err_is(e, ERR_TRANSIENT) && !err_is(e, ERR_CANCELLED)) {
        archive_note_answer(p->first);
        archive_note_answer(p->other);
    }
    return e;
}

static err *has_wal(archive *a, bool *has_any)
{
    AUTO_LISTING store_listing any = {0};
    TRY(store_list(archive_store(a), &(store_query){.prefix = WAL_FOLDER, .limit = 1}, &any));
    *has_any = any.count > 0;
    return *has_any ? NULL : archive_is_established(a, has_any);
}

static err *reach(archive *first, mirror *m, archive **out)
{
    archive *other = NULL;
    bool has_archive = true;
    TRY(mirror_open(m, &other));
    err *e = archive_probe(other);
    if (e && !err_is(e, ERR_TRANSIENT) && !err_is(e, ERR_CANCELLED)) {
        bool is_set_up = false;
        err *refusal = mirror_set_up_if_own(first, m, &is_set_up);
        e = err_first(refusal, err_ignore_if(is_set_up, e));
    }
    if (e && !err_is(e, ERR_CANCELLED) && archive_is_down(other))
        archive_note_outage(other);
    TRY(e);
    TRY(mirror_is_failover(m) ? has_wal(other, &has_archive) : NULL);
    return has_archive ? open_to_feed(other, out) : NULL;
}

static err *level_pair(const pairing *p)
{
    TRY(archive_branch_name(p->first) ? NULL : level_all(p->first, p->other, p->totals));
    return archive_is_failover(p->other) && !archive_branch_name(p->first)
               ? NULL
               : level_branches(p->first, p->other, p->totals);
}

static err *require_first(archive *first)
{
    bool is_established = false;
    err *e = archive_probe(first);
    if (!e)
        e = archive_is_established(first, &is_established);
    if (!e && !is_established)
        e = archive_vanished(first);
    if (e && !err_is(e, ERR_CANCELLED) && archive_is_down(first))
        archive_note_outage(first);
    return e;
}

err *mirrors_catch_up(archive *first, copy_totals *totals)
{
    mirror_set mirrors;
    pairing pairs[COUNT_OF(mirrors.items)];
    err *failure = NULL;
    TRY(require_first(first));
    TRY(archive_mirrors(first, &mirrors));
    for (size_t i = 0; i < mirrors.count; i++) {
        pairing *p = &pairs[i];
        *p = (pairing){first, NULL, totals};
        p->failure = reach(first, mirrors.items[i], &p->other);
        if (!p->failure && p->other)
            p->failure = bring_back_into_service(p);
    }
    /* What only a later mirror has reaches an earlier one through the first archive, on a second round. */
    uint64_t before = totals->objects;
    for (int round = 0; round == 0 || (round == 1 && mirrors.count > 1 && totals->objects > before); round++)
        for (size_t i = 0; i < mirrors.count; i++)
            if (!pairs[i].failure && pairs[i].other)
                pairs[i].failure = level_pair(&pairs[i]);
    for (size_t i = 0; i < mirrors.count; i++) {
        archive_close(pairs[i].other);
        err *e = err_wrap(pairs[i].failure, "catch up with %s", mirror_name(mirrors.items[i]));
        if (failure)
            log_and_free(LOG_WARNING, e);
        else
            failure = e;
    }
    return failure;
}
