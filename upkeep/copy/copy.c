/*
 * Orders the steps of a copy, so that the destination can be restored from at every moment.
 *
 * Nothing may appear there before what it depends on. So the source's backups and branches are listed first,
 * then the WAL is copied, then those backups, and then those branches. A "whole" pass compares everything and
 * mends damage. Between whole passes, --follow looks only for what is new.
 */
#include "upkeep/copy/copy.h"

#include "archive/predecessor.h"
#include "archive/wal_marks.h"
#include "base/log.h"
#include "base/text.h"
#include "base/timer.h"
#include "upkeep/copy/backups.h"
#include "upkeep/copy/branch.h"
#include "upkeep/copy/first_policy.h"
#include "upkeep/verify/continuity.h"
#include "wal/timeline/gap_evidence.h"

/* How often a follower lists everything. In between it looks only for new backups and at the WAL's end. */
#define WHOLE_PASS_SECONDS 600
/* How long a hole near the head of a live source gets to fill. */
#define ARRIVAL_SECONDS 2

static err *check_source(wal_copier *c)
{
    cluster_identity owner;
    if (text_equal(store_identity(archive_store(c->pair.from)), store_identity(archive_store(c->pair.to))))
        return err_new(ERR_INVALID, "the source and the destination are the same archive");
    TRY(archive_owner(c->pair.from, &owner));
    c->rules.segment_size = owner.segment_size ? owner.segment_size : USUAL_SEGMENT_SIZE;
    err *e = archive_check_key(c->pair.from);
    c->rules.lacks_key = err_is(e, ERR_KEY);
    return err_ignore(ERR_KEY, e);
}

static bool is_worth_retrying(const err *e)
{
    return e && !err_is(e, ERR_INVALID) && !err_is(e, ERR_CANCELLED);
}

static err *keep_wal_current(void *copier)
{
    err *e = wal_copy(copier, false);
    if (!is_worth_retrying(e))
        return e;
    log_and_free(LOG_WARNING, e);
    return NULL;
}

static void report_gaps(const wal_copier *c, const lineage *model, continuity *holes)
{
    const char *location = archive_location(c->pair.to);
    uint32_t size = model->tree.segment_size;
    AUTO_WAL_RANGES wal_ranges unasked = {0};
    VEC_EACH (hole, &holes->missing)
        if (c->scope)
            wal_ranges_add(&unasked, *hole);
    if (c->scope)
        wal_ranges_remove_all(&unasked, &c->scope->wal);
    wal_ranges_remove_all(&holes->missing, &unasked);
    VEC_EACH (hole, &holes->missing)
        copy_note_problem(&c->pair, str_format("the WAL in %s has a gap, from segment %s to %s", location,
                                               segment_name(hole->timeline, hole->begin, size).text,
                                               segment_name(hole->timeline, hole->end - 1, size).text));
    VEC_EACH (id, &holes->without_history)
        if (!c->scope)
            copy_note_problem(&c->pair, str_format("%s lacks %s, so no earlier backup leads to that timeline",
                                                   location, history_name(*id).text));
}

static err *look_for_gaps(wal_copier *c, bool is_final, bool *may_fill)
{
    AUTO_LINEAGE lineage model = {0};
    continuity holes = {0};
    err *e = lineage_load(c->pair.to, TIMELINES_WITH_WAL, &model);
    if (!e)
        continuity_check(&model, NULL, &holes);
    *may_fill = !is_final && holes.near_head.count > 0;
    if (!e && !*may_fill)
        report_gaps(c, &model, &holes);
    continuity_free(&holes);
    if (err_is(e, ERR_CORRUPT))
        copy_note_problem(&c->pair,
                          str_format("the copy's WAL cannot be checked for gaps: %s", err_message(e)));
    if (!err_is(e, ERR_KEY))
        return err_ignore(ERR_CORRUPT, e);
    log_line(c->follows ? LOG_DEBUG : LOG_WARNING,
             "not looking for gaps, since the timelines cannot be read without the key");
    return err_ignore(ERR_KEY, e);
}

/*
 * The source's delete markers can show that its newest segments are lost. Those are not copied, so a mark in
 * the destination says how far the WAL should reach.
 */
static err *pass_on_lost_heads(const wal_copier *c)
{
    AUTO_TIMELINE_TREE timeline_tree source = {0};
    err *e = timeline_tree_load(c->pair.from, TIMELINES_WITH_WAL, &source);
    if (!e)
        e = gap_evidence_find_deleted(c->pair.from, &source);
    VEC_EACH (t, &source.timelines)
        if (!e && t->deleted_until && !wal_ranges_hold(&source.expired, t->id, t->deleted_until - 1))
            e = wal_mark_store(c->pair.to, MARK_WHOLE, t->id, t->deleted_until, source.segment_size);
    return err_ignore(ERR_KEY, err_ignore(ERR_CORRUPT, e));
}

/* The destination is checked, not the source, since earlier runs may have copied what the source has lost. */
static err *check_continuity(wal_copier *c)
{
    bool may_fill = false;
    TRY(c->scope ? NULL : pass_on_lost_heads(c));
    TRY(look_for_gaps(c, false, &may_fill));
    if (!may_fill)
        return NULL;
    TRY(cancel_sleep(ARRIVAL_SECONDS));
    TRY(wal_copy(c, false));
    return look_for_gaps(c, true, &may_fill);
}

static err *copy_content(wal_copier *c)
{
    AUTO_LISTING store_listing sentinels = {0};
    TRY(backups_list_sentinels(c->pair.from, &sentinels));
    TRY(wal_copy(c, true));
    return backups_copy(c, &sentinels, true);
}

/* Its record, which makes it exist, comes after its content. */
static err *copy_branch(const wal_copier *main, const branch_record *branch)
{
    archive *from = main->pair.from, *to = main->pair.to;
    branch_record copied;
    err *e = branch_record_get(archive_store(to), branch->name, &copied);
    bool is_new = err_is(e, ERR_NOT_FOUND), is_another = !e && copied.created != branch->created;
    bool has_changed = !e && branch_record_has_changed(&copied, branch);
    branch_record_free(&copied);
    TRY(err_ignore(ERR_NOT_FOUND, e));
    if (is_another) {
        log_warning("branch %s is left out, since %s has an earlier one of that name", branch->name,
                    archive_location(to));
        return NULL;
    }
    wal_copier c = {
        {archive_open_branch(from, branch->name), archive_open_branch(to, branch->name), main->pair.totals},
        main->rules,
        NULL,
        main->follows,
        PTHREAD_MUTEX_INITIALIZER};
    e = copy_content(&c);
    if (!e)
        e = branch_copy_recipe(&c.pair, &c.rules);
    if (!e && is_new)
        e = err_ignore(ERR_CONFLICT, branch_record_create(archive_store(to), branch));
    if (!e && has_changed)
        e = branch_record_replace(archive_store(to), branch);
    if (!e)
        e = check_continuity(&c);
    archive_close(c.pair.from);
    archive_close(c.pair.to);
    wal_copier_free(&c);
    return err_wrap(e, "branch %s", branch->name);
}

/* A restore from the copy must also be able to say where the states from before a major upgrade are. */
static err *copy_predecessor(const copy_pair *pair)
{
    AUTO_PREDECESSOR predecessor original = {0}, present = {0};
    TRY(predecessor_get(pair->from, &original));
    TRY(original.location ? predecessor_get(pair->to, &present) : NULL);
    return original.location && !present.location ? predecessor_put(pair->to, &original) : NULL;
}

static int compare_by_age(const void *a, const void *b)
{
    return COMPARE(((const branch_record *)a)->created, ((const branch_record *)b)->created);
}

/* Somebody who may write only to a branch must not be able to stop the copying of the main archive. */
static err *note_bad_branch(const wal_copier *c, err *e)
{
    if (!err_is(e, ERR_CORRUPT) && !err_is(e, ERR_INVALID) && !err_is(e, ERR_KEY))
        return e;
    copy_note_problem(&c->pair, str_format("not all branches are copied: %s", err_message(e)));
    err_free(e);
    return NULL;
}

/* Lists none unless it can list all, since a child must not arrive without its parent. */
static err *list_branches(const wal_copier *c, branch_records *out)
{
    err *e = branch_records_list(archive_store(c->pair.from), out);
    if (e)
        branch_records_free(out);
    VEC_SORT(out, compare_by_age);
    return note_bad_branch(c, e);
}

static err *copy_branches(const wal_copier *c, const branch_records *branches)
{
    VEC_EACH (branch, branches)
        TRY(copy_branch(c, branch));
    return NULL;
}

/* A branch's record is listed first and copied last, so that what it inherits is there before it. */
static err *copy_everything(wal_copier *c, const copy_request *request, bool whole)
{
    AUTO_LISTING store_listing sentinels = {0};
    AUTO_BRANCH_RECORDS branch_records branches = {0};
    if (whole) {
        TRY(archive_claim_as_copy(c->pair.to, c->pair.from));
        TRY(copy_first_policy(c->pair.from, c->pair.to));
        TRY(copy_predecessor(&c->pair));
    }
    TRY(whole && !c->scope ? list_branches(c, &branches) : NULL);
    TRY(backups_list_sentinels(c->pair.from, &sentinels));
    TRY(wal_copy(c, whole));

    /* A large backup must not hold the WAL up. */
    task_group group;
    timer meanwhile = {0};
    group_begin(&group);
    if (c->follows)
        timer_start(&meanwhile, &group, request->interval, keep_wal_current, c);
    err *e = backups_copy(c, &sentinels, whole);
    if (!e && whole)
        e = check_continuity(c);
    if (!e)
        e = note_bad_branch(c, copy_branches(c, &branches));
    group_fail(&group, e);
    timer_stop(&meanwhile);
    return group_end(&group, NULL);
}

static err *follow(wal_copier *c, const copy_request *request)
{
    double whole_pass_due = 0;
    for (bool current = false;;) {
        bool whole = clock_elapsed() >= whole_pass_due;
        err *e = copy_everything(c, request, whole);
        if (!e && whole)
            whole_pass_due = clock_elapsed() + WHOLE_PASS_SECONDS;
        if (!e && !current)
            log_info("%s is up to date%s; following", archive_location(c->pair.to),
                     c->pair.totals->problems.count ? ", but not whole" : "");
        current = !e;
        if (is_worth_retrying(e))
            log_and_free(LOG_WARNING, err_wrap(e, "will try again"));
        else
            TRY(e);
        TRY(cancel_sleep(request->interval));
    }
}

static err *copy_opened(wal_copier *c, const copy_request *request)
{
    TRY(check_source(c));
    if (request->follow) {
        err *e = follow(c, request);
        return cancel_signal() ? err_ignore(ERR_CANCELLED, e) : e;
    }
    copy_scope scope = {0};
    err *e = NULL;
    if (request->backup) {
        e = copy_scope_of_backup(c->pair.from, request->backup, request->with_later_wal, &scope);
        c->scope = &scope;
    }
    if (!e)
        e = copy_everything(c, request, true);
    c->scope = NULL;
    copy_scope_free(&scope);
    return e;
}

err *archive_copy(const copy_request *request, copy_totals *totals)
{
    archive_config from = request->from, to = request->to;
    from.engine.memory = to.engine.memory = engine_sized(from.engine).memory / 2;
    /* Whatever is read from the copy came from the source. */
    to.encryption = from.encryption;
    from.mirrors.is_alone = to.mirrors.is_alone = true;
    wal_copier c = {.pair.totals = totals, .follows = request->follow, .lock = PTHREAD_MUTEX_INITIALIZER};
    err *e = archive_open(&from, &c.pair.from);
    if (!e)
        e = archive_open(&to, &c.pair.to);
    if (!e)
        e = copy_opened(&c, request);
    archive_close(c.pair.from);
    archive_close(c.pair.to);
    wal_copier_free(&c);
    return err_wrap(e, "copy %s to %s", from.store.location, to.store.location);
}
