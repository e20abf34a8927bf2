/*
 * The planner on made-up archives: years of failovers, restores to the past, chains, merges, marks, branches,
 * jobs and losses, expired again and again. What must restore is judged by replaying the objects that are
 * left.
 */
#include "tests/unit/helpers.h"

#include <inttypes.h>

#include "archive/state.h"
#include "base/log.h"
#include "base/text.h"
#include "upkeep/retention/assess.h"
#include "upkeep/retention/forms.h"
#include "upkeep/retention/policy.h"
#include "upkeep/retention/safeguard.h"

#define SEGMENT MIB
#define MAX_TIMELINES 8
#define MAX_SEGMENTS 512
#define MAX_BACKUPS 128
#define HOUR (3600 * MICROS_PER_SECOND)
#define DAY_SECONDS 86400.0
#define NONE (-1)

typedef struct {
    label name;
    timeline_id timeline;
    lsn start, finish;
    instant started, finished;
    int parent;
    bool listed, permanent, lost_parts;
} fake_backup;

/* A moment at which the cluster had written its WAL up to `position`. */
typedef struct {
    instant time;
    timeline_id timeline;
    lsn position;
} moment;

typedef struct {
    uint64_t seed, first_seed;
    history histories[MAX_TIMELINES + 1];
    bool stored[MAX_TIMELINES + 1][MAX_SEGMENTS];
    fake_backup backups[MAX_BACKUPS];
    int backup_count;
    VEC(moment) past;
    moment now;
    int branch_base, job_parent;
    moment fork;
    wal_ranges expired;
    timeline_id other_side; /* of a split; 0 if there is none */
} world;

#define check(w, condition)                                                                                  \
    do {                                                                                                     \
        if (!(condition))                                                                                    \
            fail_msg("seed %" PRIu64 ": %s", (w)->first_seed, #condition);                                   \
    } while (0)

static unsigned pick(world *w, unsigned bound)
{
    return (unsigned)draw(&w->seed, bound);
}

/* The judge */

static bool leads_to(const world *w, const fake_backup *backup, timeline_id id)
{
    const history_span *span = history_find(&w->histories[id], backup->timeline);
    return span && backup->finish <= span->end;
}

static bool reaches(const world *w, int index, timeline_id id, lsn position)
{
    const fake_backup *backup = &w->backups[index];
    if (!leads_to(w, backup, id) || backup->finish > position)
        return false;
    for (int member = index; member != NONE; member = w->backups[member].parent)
        if (!w->backups[member].listed || w->backups[member].lost_parts)
            return false;
    for (lsn at = segment_start(backup->start, SEGMENT); at < position; at += SEGMENT) {
        bool found = false;
        /* A file of the ancestry serves if it is on that ancestry for as far as it is read. */
        VEC_EACH (span, &w->histories[id])
            found |= w->stored[span->timeline][at / SEGMENT] && span->begin < at + SEGMENT &&
                     span->end >= MIN(at + SEGMENT, position);
        if (!found)
            return false;
    }
    return true;
}

static bool restores(const world *w, int index)
{
    for (timeline_id id = 1; id <= w->now.timeline; id++)
        if (reaches(w, index, id, w->backups[index].finish))
            return true;
    return false;
}

static bool recovers(const world *w, moment to)
{
    for (int i = 0; i < w->backup_count; i++)
        if (w->backups[i].finished <= to.time && reaches(w, i, to.timeline, to.position))
            return true;
    return false;
}

/* The cluster's life */

static void write_segments(world *w, unsigned count)
{
    for (; count > 0; count--) {
        w->stored[w->now.timeline][w->now.position / SEGMENT] = true;
        w->now.position = segment_start(w->now.position, SEGMENT) + SEGMENT;
        w->now.time += (1 + pick(w, pick(w, 12) ? 20 : 2000)) * HOUR;
        VEC_PUSH(&w->past, w->now);
    }
}

static int pick_restorable(world *w, bool newest)
{
    int chosen = NONE;
    for (int i = 0; i < w->backup_count; i++)
        if (restores(w, i) && leads_to(w, &w->backups[i], w->now.timeline) &&
            (newest || chosen == NONE || !pick(w, 3)))
            chosen = i;
    return chosen;
}

static void add_backup(world *w, fake_backup backup)
{
    label own = segment_name(backup.timeline, backup.start, SEGMENT);
    backup.name = backup.parent == NONE ? label_of("base_%s", own.text)
                                        : label_of("base_%s_D_%d", own.text, backup.parent);
    w->backups[w->backup_count++] = backup;
}

static void take_backup(world *w, int parent)
{
    fake_backup backup = {.timeline = w->now.timeline,
                          .start = w->now.position + 40,
                          .started = w->now.time,
                          .parent = parent,
                          .listed = true,
                          .permanent = !pick(w, 12),
                          .lost_parts = !pick(w, 20)};
    write_segments(w, 1 + pick(w, 2));
    backup.finish = w->now.position - 1 - pick(w, SEGMENT / 2);
    backup.finished = w->now.time;
    add_backup(w, backup);
}

static void merge_last(world *w)
{
    if (w->backup_count == 0 || w->backups[w->backup_count - 1].parent == NONE ||
        !restores(w, w->backup_count - 1))
        return;
    fake_backup merged = w->backups[w->backup_count - 1];
    merged.parent = NONE;
    merged.permanent = false;
    add_backup(w, merged);
}

static void start_timeline(world *w, moment from)
{
    if (w->now.timeline == MAX_TIMELINES || !recovers(w, from))
        return;
    lsn fork = from.position - pick(w, 2);
    history *h = &w->histories[w->now.timeline + 1];
    VEC_EACH (span, &w->histories[from.timeline])
        VEC_PUSH(h, (history_span){span->timeline, span->begin, MIN(span->end, fork)});
    VEC_PUSH(h, (history_span){++w->now.timeline, fork, LSN_NEVER});
    w->now.position = fork;
    w->job_parent = NONE;
    write_segments(w, 1);
}

static void lose_segment(world *w)
{
    moment victim = w->past.items[pick(w, (unsigned)w->past.count - 1)];
    w->stored[victim.timeline][victim.position / SEGMENT - 1] = false;
}

static void live_a_while(world *w)
{
    unsigned event = pick(w, 30);
    if (event < 7)
        take_backup(w, NONE);
    else if (event < 16)
        take_backup(w, pick_restorable(w, pick(w, 4)));
    else if (event < 18)
        merge_last(w);
    else if (event < 21)
        start_timeline(w, event == 18 ? w->now : w->past.items[pick(w, (unsigned)w->past.count)]);
    else if (event == 21)
        lose_segment(w);
    else if (event == 22)
        w->job_parent = pick(w, 2) ? pick_restorable(w, false) : NONE;
    else if (event == 23 && (w->branch_base = pick_restorable(w, false)) != NONE)
        w->fork = w->now;
    else
        write_segments(w, 1 + pick(w, 3));
}

/* The archive as the planner sees it */

static void describe_wal(const world *w, inventory *stock)
{
    for (timeline_id id = 1; id <= w->now.timeline; id++) {
        timeline *t = timeline_tree_add(&stock->model.tree, id);
        t->history.count = 0;
        VEC_EACH (span, &w->histories[id])
            VEC_PUSH(&t->history, *span);
        for (lsn at = 0; at < MAX_SEGMENTS * SEGMENT; at += SEGMENT) {
            if (!w->stored[id][at / SEGMENT])
                continue;
            timeline_add_segment(t, at, SEGMENT);
            VEC_PUSH(&stock->wal, (stored_wal){.timeline = id, .position = at});
        }
    }
    VEC_EACH (range, &w->expired)
        wal_ranges_add(&stock->expired.wal, *range);
}

static int compare_folders(const void *a, const void *b)
{
    return strcmp(((const backup_folder *)a)->name, ((const backup_folder *)b)->name);
}

static void describe_backup(const world *w, const fake_backup *backup, inventory *stock)
{
    VEC_PUSH(&stock->model.backups,
             (backup_info){.home = stock->model.archive,
                           .name = str_copy(backup->name.text),
                           .start = backup->start,
                           .finish = backup->finish,
                           .timeline = backup->timeline,
                           .finish_timeline = backup->timeline,
                           .start_time = backup->started,
                           .finish_time = backup->finished,
                           .stored_size = 100,
                           .parent =
                               backup->parent == NONE ? NULL : str_copy(w->backups[backup->parent].name.text),
                           .depth = backup->parent != NONE,
                           .has_index = true});
    VEC_PUSH(&stock->folders, (backup_folder){.name = str_copy(backup->name.text),
                                              .part_bytes = backup->lost_parts ? 60 : 100,
                                              .has_index = true,
                                              .has_index_root = true});
}

static void describe_users(const world *w, inventory *stock)
{
    if (w->job_parent != NONE)
        VEC_PUSH(
            &stock->jobs,
            (leased_job){str_format("base_%s", segment_name(w->now.timeline, w->now.position, SEGMENT).text),
                         str_copy(w->backups[w->job_parent].name.text), true});
    if (w->branch_base == NONE)
        return;
    branch_record branch = {.name = str_copy("b"), .backup = str_copy(w->backups[w->branch_base].name.text)};
    VEC_EACH (span, &w->histories[w->fork.timeline])
        VEC_PUSH(&branch.inherited,
                 (history_span){span->timeline, span->begin, MIN(span->end, w->fork.position)});
    VEC_PUSH(&stock->branches, branch);
}

static void describe(const world *w, inventory *stock)
{
    static archive main_archive;
    *stock = (inventory){.model = {.archive = &main_archive, .tree.segment_size = SEGMENT}};
    describe_wal(w, stock);
    describe_users(w, stock);
    VEC_PUSH(&stock->kept_timelines, w->now.timeline);
    if (w->other_side)
        VEC_PUSH(&stock->kept_timelines, w->other_side);
    for (int i = 0; i < w->backup_count; i++)
        if (w->backups[i].listed)
            describe_backup(w, &w->backups[i], stock);
    catalog_sort(&stock->model.backups);
    VEC_SORT(&stock->folders, compare_folders);
    assess_list_backups(stock);
    for (int i = 0; i < w->backup_count; i++)
        if (w->backups[i].listed && w->backups[i].permanent)
            inventory_backup(stock, w->backups[i].name.text)->mark = MARK_PERMANENT;
    assess_backups(stock);
}

/* False if the planner refuses. */
static bool apply(world *w, root_chooser choose, const void *request)
{
    inventory stock;
    describe(w, &stock);
    for (int i = 0; i < w->backup_count; i++)
        check(w, !w->backups[i].listed ||
                     restores(w, i) == !inventory_backup(&stock, w->backups[i].name.text)->flaw);
    retention_plan plan = plan_new(&stock, w->now.time);
    err *e = choose(&plan, request);
    needed_proof unread;
    bool accepted = !e && !(e = plan_close(&plan)) && !(e = safeguard_plan(&plan, &unread));
    for (int i = 0; i < w->backup_count && accepted; i++)
        if (w->backups[i].listed &&
            plan_removes_backup(&plan, inventory_backup(&stock, w->backups[i].name.text)))
            w->backups[i].listed = false;
    VEC_EACH (stored, &stock.wal)
        if (accepted && plan_removes_wal(&plan, stored))
            w->stored[stored->timeline][stored->position / SEGMENT] = false;
    if (accepted) {
        wal_ranges_free(&w->expired);
        plan_expired_wal(&plan, &w->expired);
    }
    err_free(e);
    plan_free(&plan);
    inventory_free(&stock);
    return accepted;
}

/* The promises */

static void check_always(const world *before, const world *after)
{
    bool any_before = false, any_after = false;
    for (int i = 0; i < before->backup_count; i++) {
        const fake_backup *backup = &after->backups[i];
        bool held = backup->permanent || i == before->job_parent || i == before->branch_base;
        check(after, backup->listed || !held || !before->backups[i].listed);
        check(after, !backup->listed || restores(after, i) == restores(before, i));
        any_before |= restores(before, i);
        any_after |= restores(after, i);
    }
    check(after, any_after == any_before);
    check(after, recovers(after, after->now) == recovers(before, before->now));
    int base = before->branch_base, parent = before->job_parent;
    const moment *fork = &before->fork, *now = &before->now;
    check(after, base == NONE || reaches(after, base, fork->timeline, fork->position) ==
                                     reaches(before, base, fork->timeline, fork->position));
    check(after, parent == NONE || reaches(after, parent, now->timeline, now->position) ==
                                       reaches(before, parent, now->timeline, now->position));
    for (timeline_id id = 1; id <= now->timeline; id++) {
        for (size_t n = 0; n < MAX_SEGMENTS; n++) {
            bool on_record = wal_ranges_hold(&after->expired, id, n * SEGMENT);
            check(after, !(after->stored[id][n] && on_record));
            check(after, after->stored[id][n] || !before->stored[id][n] || on_record);
        }
    }
}

static void check_kept(const world *before, const world *after, int index, bool with_later_wal)
{
    check(after, restores(after, index));
    VEC_EACH (to, &before->past)
        check(after, !with_later_wal || reaches(after, index, to->timeline, to->position) ==
                                            reaches(before, index, to->timeline, to->position));
}

static void check_periods(const world *before, const world *after, const char *format, unsigned count,
                          bool with_wal)
{
    label seen = {""};
    for (int i = before->backup_count; i-- > 0 && count > 0;) {
        label period = format_instant_as(before->backups[i].started, format);
        if (!restores(before, i) || text_equal(period.text, seen.text))
            continue;
        check_kept(before, after, i, with_wal);
        seen = period;
        count--;
    }
}

static void check_policy(const world *before, const world *after, const retention_policy *policy)
{
    bool with_wal = policy->wal == 0;
    unsigned fulls = 0;
    for (int i = before->backup_count; i-- > 0 && fulls < policy->full;) {
        if (restores(before, i))
            check_kept(before, after, i, with_wal);
        fulls += restores(before, i) && before->backups[i].parent == NONE;
    }
    check_periods(before, after, "%F", policy->daily, with_wal);
    check_periods(before, after, "%G %V", policy->weekly, with_wal);
    check_periods(before, after, "%Y %m", policy->monthly, with_wal);
    check_periods(before, after, "%Y", policy->yearly, with_wal);
    double window = with_wal ? policy->window : MIN(policy->window, policy->wal);
    VEC_EACH (to, &before->past)
        if (window > 0 && to->time >= before->now.time - (instant)(window * 1e6))
            check(after, recovers(after, *to) == recovers(before, *to));
}

static unsigned maybe(world *w, unsigned most)
{
    return pick(w, 3) ? 0 : 1 + pick(w, most);
}

static void expire_somehow(world *w)
{
    retention_policy policy = {0};
    while (policy_is_empty(&policy))
        policy = (retention_policy){maybe(w, 3),
                                    maybe(w, 5),
                                    maybe(w, 3),
                                    maybe(w, 3),
                                    maybe(w, 2),
                                    maybe(w, 30) * DAY_SECONDS,
                                    maybe(w, 10) * DAY_SECONDS};
    world before = *w;
    apply(w, policy_choose, &policy);
    check_always(&before, w);
    check_policy(&before, w, &policy);
}

static void delete_somehow(world *w)
{
    world before = *w;
    const char *name = w->backup_count ? w->backups[pick(w, (unsigned)w->backup_count)].name.text : "base_";
    unsigned form = pick(w, 4), count = 1 + pick(w, 4);
    if (form == 0 && apply(w, delete_retain_choose, &(boundary_request){MODIFIER_FULL, count}))
        check_policy(&before, w, &(retention_policy){.full = count});
    else if (form == 1)
        apply(w, delete_before_choose, &(boundary_request){MODIFIER_FIND_FULL, .point = name});
    else if (form == 2)
        apply(w, delete_garbage_choose, &(garbage_request){true, true, count == 1});
    else if (form == 3)
        apply(w, delete_target_choose, &(target_request){name});
    check_always(&before, w);
}

static void begin_world(world *w, uint64_t seed)
{
    *w = (world){.seed = seed,
                 .first_seed = seed,
                 .now = {INT64_C(1700000000) * MICROS_PER_SECOND, 1, SEGMENT},
                 .branch_base = NONE,
                 .job_parent = NONE};
    VEC_PUSH(&w->histories[1], (history_span){1, 0, LSN_NEVER});
    write_segments(w, 2);
}

static void end_world(world *w)
{
    for (timeline_id id = 1; id <= MAX_TIMELINES; id++)
        history_free(&w->histories[id]);
    VEC_FREE(&w->past);
    wal_ranges_free(&w->expired);
}

/* With nothing else holding anything, the tightest policy leaves one backup and no WAL from before it. */
static void check_that_all_else_goes(world *w)
{
    w->branch_base = w->job_parent = NONE;
    take_backup(w, NONE);
    int last = w->backup_count - 1;
    for (int i = 0; i <= last; i++)
        w->backups[i].permanent = w->backups[i].lost_parts = false;
    check(w, apply(w, policy_choose, &(retention_policy){.full = 1}));
    for (int i = 0; i <= last; i++)
        check(w, w->backups[i].listed == (i == last));
    for (timeline_id id = 1; id <= w->now.timeline; id++)
        for (lsn at = 0; at < w->now.position; at += SEGMENT)
            check(w, w->stored[id][at / SEGMENT] ==
                         (id == w->now.timeline && at + SEGMENT > w->backups[last].start));
}

TEST(whatever_is_promised_still_restores)
{
    static world w;
    for (uint64_t seed = 1; seed <= 400; seed++) {
        begin_world(&w, seed);
        for (int step = 0; step < 90; step++) {
            live_a_while(&w);
            unsigned chore = pick(&w, 24);
            if (chore < 2)
                expire_somehow(&w);
            else if (chore == 2)
                delete_somehow(&w);
        }
        check_that_all_else_goes(&w);
        end_world(&w);
    }
}

static void take_sound_backups(world *w, int count)
{
    for (int i = 0; i < count; i++) {
        take_backup(w, NONE);
        w->backups[w->backup_count - 1].permanent = w->backups[w->backup_count - 1].lost_parts = false;
    }
}

TEST(the_wal_outranks_a_clock_that_went_back)
{
    static world w;
    begin_world(&w, 1);
    take_sound_backups(&w, 3);
    w.backups[2].started = w.backups[2].finished = w.backups[0].started - HOUR;
    assert_true(apply(&w, policy_choose, &(retention_policy){.full = 1}));
    assert_true(!w.backups[0].listed && !w.backups[1].listed && w.backups[2].listed);
    end_world(&w);
}

TEST(a_window_starts_from_a_backup_that_had_finished)
{
    static world w;
    begin_world(&w, 1);
    take_sound_backups(&w, 4);
    /* The third starts before the fourth and ends after it, within the window. */
    write_segments(&w, 2);
    w.backups[2].finish = w.now.position - 1;
    w.backups[2].finished = w.now.time;
    w.backups[3].finished = w.now.time - 1;
    double window = (double)(w.now.time - w.backups[3].started) / 1e6;
    assert_true(apply(&w, policy_choose, &(retention_policy){.window = window}));
    assert_true(!w.backups[0].listed && w.backups[1].listed && restores(&w, 2) && restores(&w, 3));
    end_world(&w);
}

TEST(a_stray_timeline_does_not_stall_expiry)
{
    static world w;
    begin_world(&w, 1);
    take_sound_backups(&w, 1);
    moment cluster = w.now;
    start_timeline(&w, w.now);
    moment stray = w.now;
    w.now = (moment){stray.time, 1, cluster.position};
    take_sound_backups(&w, 4);
    cluster = w.now;
    w.now.timeline = 2;
    w.other_side = 1;
    assert_true(apply(&w, policy_choose, &(retention_policy){.full = 1}));
    assert_true(recovers(&w, stray) && recovers(&w, cluster));
    assert_false(w.backups[3].listed || w.stored[1][w.backups[3].start / SEGMENT]);
    end_world(&w);
}

TEST(ranges_agree_with_a_bitmap)
{
    uint64_t seed = 7;
    bool member[2][64] = {0};
    AUTO_WAL_RANGES wal_ranges set = {0};
    for (int step = 0; step < 3000; step++) {
        wal_range range = {(timeline_id)draw(&seed, 2), draw(&seed, 56)};
        range.end = range.begin + draw(&seed, 8);
        bool adding = draw(&seed, 2);
        (adding ? wal_ranges_add : wal_ranges_remove)(&set, range);
        for (lsn at = range.begin; at < range.end; at++)
            member[range.timeline][at] = adding;
        size_t runs = 0;
        for (unsigned i = 0; i < 128; i++) {
            assert_int_equal(wal_ranges_hold(&set, i / 64, i % 64), member[i / 64][i % 64]);
            runs += member[i / 64][i % 64] && (i % 64 == 0 || !member[i / 64][i % 64 - 1]);
        }
        assert_int_equal(set.count, runs);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(whatever_is_promised_still_restores),
        cmocka_unit_test(the_wal_outranks_a_clock_that_went_back),
        cmocka_unit_test(a_window_starts_from_a_backup_that_had_finished),
        cmocka_unit_test(a_stray_timeline_does_not_stall_expiry),
        cmocka_unit_test(ranges_agree_with_a_bitmap),
    };
    log_set_level(LOG_ERROR);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
