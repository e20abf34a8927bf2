/*
 * Whether recovery from the chosen backup gets as far as the server has come.
 *
 * wal/timeline/gaps.c decides what a hole means. By the archive alone it cannot see one at the head, so this
 * adds what the server knows: how far its archiver is done, and whether it still has the WAL. On a busy
 * cluster that knowledge ages at once. A hole therefore counts only if the server will not send it, and it is
 * still there when we look again.
 */
#include "upkeep/health/examination.h"

#include <math.h>

#include "base/log.h"
#include "postgres/commit_search.h"

/* A receiver that streams from another server may store a segment a little after this one is done with it. */
#define GRACE_SECONDS 2
#define POLL_SECONDS 0.2

static uint32_t segment_size(const examination *x)
{
    return x->status->model.tree.segment_size;
}

static label name_at(const examination *x, lsn position)
{
    return timeline_segment_name(&x->status->model.tree, x->history, position);
}

/* The end of the last segment that the server counts as archived; 0 if that is not known. */
static lsn handed_over(const examination *x)
{
    wal_name name;
    if (!x->server || !wal_name_parse(x->server->archiver.last_archived.text, &name) ||
        (name.kind != WAL_SEGMENT && name.kind != WAL_BACKUP_HISTORY))
        return 0;
    lsn start = wal_name_start(&name, segment_size(x));
    bool is_ours =
        start != LSN_NEVER && history_segment_owner(x->history, start, segment_size(x)) == name.timeline;
    return is_ours ? start + segment_size(x) : 0;
}

/* The archiver does not always go in order, and a receiver sends what its slot holds. */
static bool will_be_sent(const examination *x, lsn position)
{
    if (!x->server)
        return false;
    VEC_EACH (slot, &x->server->slots)
        if (slot->restart > 0 && segment_start(slot->restart, segment_size(x)) <= position)
            return true;
    return server_view_has_ready(x->server, name_at(x, position).text);
}

/*
 * The first gap that no later backup bridges. The server sends nothing before `sends_from`, unless that is 0.
 */
static wal_gap first_obstacle(const examination *x, lsn sends_from)
{
    AUTO_GAPS gap_list gaps = {0};
    lineage_gaps_along(&x->status->model, x->history,
                       sends_from ? &(live_server){x->history, sends_from} : NULL, &gaps);
    VEC_EACH (gap, &gaps) {
        if (gap->is_bridged || gap->range.end <= x->backup->start || gap->kind == GAP_IN_FLIGHT)
            continue;
        return gap->kind == GAP_LOST && will_be_sent(x, gap->range.begin) ? (wal_gap){GAP_IN_FLIGHT} : *gap;
    }
    return (wal_gap){GAP_NONE};
}

/* `*by_server` says that the archive alone does not show it. */
static wal_gap find_obstacle(const examination *x, bool *by_server)
{
    wal_gap gap = first_obstacle(x, 0);
    *by_server = gap.kind == GAP_NONE && handed_over(x) > 0;
    return *by_server ? first_obstacle(x, handed_over(x)) : gap;
}

static err *has_arrived(const examination *x, lsn position, double patience, bool *arrived)
{
    for (double until = clock_elapsed() + patience;;) {
        TRY(wal_object_exists(x->status->archive, name_at(x, position).text, arrived));
        if (*arrived || clock_elapsed() >= until)
            return NULL;
        TRY(cancel_sleep(POLL_SECONDS));
    }
}

err *examination_is_outdated(const examination *x, bool *outdated)
{
    bool by_server = false;
    wal_gap gap = x->backup ? find_obstacle(x, &by_server) : (wal_gap){GAP_NONE};
    *outdated = false;
    return gap.kind == GAP_LOST ? has_arrived(x, gap.range.begin, by_server ? GRACE_SECONDS : 0, outdated)
                                : NULL;
}

static void report_obstacle(const examination *x, const wal_gap *gap)
{
    if (gap->kind == GAP_NONE || gap->kind == GAP_IN_FLIGHT)
        return;
    AUTO_FREE char *why = gap_describe(&x->status->model.tree, gap);
    if (gap->kind == GAP_ABANDONED)
        condition_warn(x->all, CONDITION_WAL,
                       err_hint(err_new(ERR_NOT_FOUND,
                                        "a restore ends with backup %s, since the server did not "
                                        "archive after it",
                                        x->backup->name),
                                "`wal-c init` sets archiving up; then run `wal-c backup-push`"));
    else
        condition_fail(
            x->all, CONDITION_WAL,
            err_hint(err_new(ERR_CORRUPT, "the WAL since backup %s has a gap: %s", x->backup->name, why),
                     "no commit after it can be recovered; once the server archives properly, run "
                     "`wal-c backup-push`"));
}

static void report_bridged(const examination *x)
{
    AUTO_GAPS gap_list gaps = {0};
    lineage_gaps_along(&x->status->model, x->history, NULL, &gaps);
    VEC_EACH (gap, &gaps) {
        if (!gap->is_bridged || !gap_is_damage(gap->kind))
            continue;
        AUTO_FREE char *why = gap_describe(&x->status->model.tree, gap);
        condition_warn(
            x->all, CONDITION_WAL,
            err_hint(err_new(ERR_CORRUPT, "%s; a later backup bridges the gap", why),
                     "only the moments between the gap and that backup cannot be recovered; this ends "
                     "when the backups before it expire"));
    }
}

/* WAL beyond a hole does not count, since recovery would not reach it. */
static lsn archived_until(const examination *x)
{
    const timeline_tree *tree = &x->status->model.tree;
    if (!x->history || tree->timelines.count == 0)
        return 0;
    return x->backup ? timeline_reach(tree, x->history, x->backup->start).end
                     : timeline_reach(tree, x->history, 0).head;
}

/* WAL beyond known damage does not count either. */
static lsn sound_until(const examination *x, lsn archived)
{
    const stored_finding *damage =
        x->backup ? lineage_wal_damage(&x->status->model, x->history, x->backup->start, archived) : NULL;
    return damage ? damage->wal.begin : archived;
}

/* `*is_gone` says that the server has removed the WAL that follows. */
static err *measure_lag(const examination *x, lsn archived, bool *is_gone)
{
    const server_view *server = x->server;
    archive_health *out = x->health;
    instant known_until = out->window_to ? out->window_to : x->status->newest_wal;
    double seconds = 0;
    out->lag_seconds = known_until ? examination_age(x, known_until) : INFINITY;
    if (!server)
        return NULL;
    out->lag_bytes = server->identity.flushed - MIN(archived, server->identity.flushed);
    if (archived == 0 || (!server->walsender && out->lag_bytes > 0))
        return NULL;
    err *e = commit_age_beyond(server->walsender, &server->identity, &server->history, archived, &seconds);
    *is_gone = err_is(e, ERR_NOT_FOUND);
    out->lag_is_exact = !e;
    out->lag_seconds = e ? out->lag_seconds : seconds;
    log_and_free(LOG_DEBUG, err_wrap(e, "measure the lag"));
    return cancel_check();
}

/*
 * A standby removes WAL whether or not its primary has archived it, so this proves a loss only on a primary.
 */
static err *examine_removed(const examination *x, lsn archived)
{
    bool arrived = false;
    if (x->server->is_standby)
        return NULL;
    TRY(has_arrived(x, archived, 0, &arrived));
    if (arrived)
        return NULL;
    wal_gap gap = first_obstacle(x, round_up(archived + 1, segment_size(x)));
    /* A server that did not archive at its last backup, and has not begun to, was never meant to send it. */
    if (gap.kind == GAP_LOST && x->backup->unarchived && !x->backup->from_standby && handed_over(x) == 0 &&
        archived <= round_up(x->backup->finish, segment_size(x)))
        gap.kind = GAP_ABANDONED;
    report_obstacle(x, &gap);
    return NULL;
}

/*
 * A backlog that is being worked off is no failure. Without archive_timeout a segment may have been finished
 * only just now, however old its first commit is, so then only the archiver's own failures count.
 */
static void examine_archiver(const examination *x, lsn archived)
{
    const archiver_view *archiver = &x->server->archiver;
    const archive_health *health = x->health;
    double patience = x->request->archiver_patience;
    bool is_failing = *archiver->failing_on.text;
    bool is_waiting = archived < segment_start(x->server->identity.flushed, segment_size(x));
    bool is_overdue = is_failing ? health->lag_seconds > patience
                                 : archiver->timeout > 0 && health->lag_is_exact && !x->server->is_standby &&
                                       health->lag_seconds > archiver->timeout + patience;
    if (is_waiting && is_overdue && archiver->idle_seconds > patience)
        condition_fail(
            x->all, CONDITION_WAL,
            err_hint(err_new(ERR_TRANSIENT, "the server has archived nothing for %s, and %s is waiting",
                             format_duration(archiver->idle_seconds).text, name_at(x, archived).text),
                     "archive_command %s; see the server's log",
                     is_failing ? "is failing" : "hangs or is not set"));
    else if (is_failing)
        condition_warn(
            x->all, CONDITION_WAL,
            err_hint(err_new(ERR_TRANSIENT, "archive_command is failing on %s", archiver->failing_on.text),
                     "the server's log says why"));
}

static void examine_lag(const examination *x)
{
    const archive_health *health = x->health;
    double limit = x->request->max_lag;
    if (limit < 0)
        return;
    if (health->lag_seconds <= limit) {
        condition_ok(x->all, CONDITION_LAG, "the archive is %s%s behind",
                     health->lag_is_exact ? "" : "at most ", format_duration(health->lag_seconds).text);
        return;
    }
    err *e = isinf(health->lag_seconds)
                 ? err_hint(err_new(ERR_NOT_FOUND, "the archive has no WAL"), "`wal-c check` tests archiving")
                 : err_new(ERR_INVALID, "the archive %s %s behind, and the limit is %s",
                           health->lag_is_exact ? "is" : "may be", format_duration(health->lag_seconds).text,
                           format_duration(limit).text);
    if (!health->has_server)
        e = err_hint(e, "a quiet cluster looks the same; name the server with -h or -D to tell them apart");
    if (x->server && !x->server->walsender)
        e = err_hint(e, "a quiet cluster looks the same; a role with REPLICATION can tell them apart");
    condition_fail(x->all, CONDITION_LAG,
                   err_hint(e, "see the log of wal-receive, or pg_stat_archiver and the server's log"));
}

static uint64_t count_gaps(const archive_status *status)
{
    AUTO_GAPS gap_list gaps = {0};
    uint64_t count = 0;
    VEC_EACH (t, &status->model.tree.timelines)
        if (!archive_inherits(status->archive, t->id))
            lineage_gaps_of(&status->model, t, &gaps);
    VEC_EACH (gap, &gaps)
        count += gap_is_damage(gap->kind);
    return count;
}

err *examine_wal(const examination *x)
{
    lsn archived = archived_until(x);
    bool is_gone = false, by_server = false;
    x->health->gaps = count_gaps(x->status);
    TRY(measure_lag(x, sound_until(x, archived), &is_gone));
    examine_lag(x);
    if (!x->backup) {
        condition_unknown(x->all, CONDITION_WAL, "there is no backup to start from");
        return NULL;
    }
    condition_ok(x->all, CONDITION_WAL, "it is unbroken from backup %s to %s", x->backup->name,
                 format_lsn(archived).text);
    wal_gap gap = find_obstacle(x, &by_server);
    report_obstacle(x, &gap);
    if (is_gone && sound_until(x, archived) == archived)
        TRY(examine_removed(x, archived));
    if (x->server)
        examine_archiver(x, archived);
    report_bridged(x);
    return NULL;
}
