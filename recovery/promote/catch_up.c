#include "recovery/promote/catch_up.h"

#include <fcntl.h>

#include "archive/united.h"
#include "base/file.h"
#include "base/log.h"
#include "base/progress.h"
#include "base/text.h"
#include "recovery/start/new_timeline.h"
#include "storage/crypto/key_ids.h"
#include "wal/hooks/fetch.h"
#include "wal/objects/push.h"
#include "wal/timeline/gap_evidence.h"
#include "wal/timeline/gaps.h"

#define POLL_SECONDS 0.05

static err *ask_position(session *server, const char *sql, lsn *position)
{
    AUTO_FREE char *text = NULL;
    TRY(session_value(server, sql, NULL, &text));
    return parse_lsn(text ? text : "", position);
}

static err *replay_position(const promotion *p, lsn *position)
{
    return ask_position(p->server, "SELECT pg_last_wal_replay_lsn()", position);
}

/* The same LSN on an abandoned timeline is not the same WAL. */
static bool has_reached(const promotion *p, lsn position, const wal_ending *ending, const history *h)
{
    wal_name newest = newest_replayed_segment(p->request->data_directory);
    timeline_id needed = history_segment_owner(h, segment_start(ending->last_record, p->cluster.segment_size),
                                               p->cluster.segment_size);
    const history_span *span = history_find(h, newest.timeline);
    return position > ending->last_record && (newest.timeline >= needed || (span && position <= span->end));
}

static err *await_replay(const promotion *p, const wal_ending *ending, const history *h)
{
    lsn first = 0, position = 0, before = 0;
    TRY(replay_position(p, &first));
    progress *bar = progress_start("replaying WAL", ending->end - MIN(first, ending->end));
    err *e = NULL;
    for (double moved_at = clock_elapsed(); !e && !(e = replay_position(p, &position)); before = position) {
        if (has_reached(p, position, ending, h))
            break;
        progress_set(bar, position - first);
        moved_at = position == before ? moved_at : clock_elapsed();
        e = clock_elapsed() - moved_at <= p->request->wal_timeout
                ? cancel_sleep(POLL_SECONDS)
                : err_hint(err_new(ERR_TRANSIENT,
                                   "replay stands at %s, but the archive goes on to %s on timeline %u",
                                   format_lsn(position).text, format_lsn(ending->end).text,
                                   history_timeline(h)),
                           "the server's log says why; " FORCE_HINT);
    }
    progress_end(bar);
    return e;
}

/* A standby that follows only whole segments gets the open one too, for as long as this lasts. */
static err *await_replay_of_tails(const promotion *p, const wal_ending *ending, const history *h)
{
    AUTO_FREE char *path = str_format("%s/pg_wal/" FOLLOW_TAIL_FILE, p->request->data_directory);
    AUTO_CLOSE int fd = -1;
    TRY(file_open(path, O_WRONLY | O_CREAT, &fd));
    err *e = await_replay(p, ending, h);
    return err_first(e, path_remove_all(path));
}

/* Replay cannot be undone, so a standby that has followed another timeline can never have this one's WAL. */
static err *refuse_other_side(const promotion *p, const history *h)
{
    timeline_id own = newest_replayed_segment(p->request->data_directory).timeline;
    if (history_find(h, own) || !timeline_tree_find(&p->model.tree, own))
        return NULL;
    return err_hint(
        err_new(ERR_CONFLICT, "it has replayed timeline %u, and so lacks the commits of timeline %u", own,
                history_timeline(h)),
        "`wal-c restore DIR --delta --start` rebuilds it as the cluster, once it is stopped; " FORCE_HINT);
}

static err *refuse_held_timeline(const promotion *p, const history *h)
{
    AUTO_FREE char *target = NULL;
    timeline_id own = newest_replayed_segment(p->request->data_directory).timeline,
                wanted = history_timeline(h);
    TRY(session_setting(p->server, "recovery_target_timeline", &target));
    if (!target || text_equal(target, "latest") || !own || own >= wanted ||
        strtoul(target, NULL, 10) == wanted)
        return NULL;
    return err_hint(
        err_new(ERR_CONFLICT, "its recovery_target_timeline keeps it from following timeline %u", wanted),
        "run ALTER SYSTEM SET recovery_target_timeline = '%u', restart it, and promote it again", wanted);
}

/* With only the public key it can fetch no segment, so it must have received all that the archive has. */
static err *check_received(const promotion *p, lsn until, const history *h)
{
    lsn position = 0;
    TRY(ask_position(p->server, "SELECT greatest(pg_last_wal_receive_lsn(), pg_last_wal_replay_lsn())",
                     &position));
    if (has_reached(p, position, &(wal_ending){.last_record = until - 1}, h))
        return NULL;
    return err_hint(
        err_new(
            ERR_KEY,
            "the archive has WAL up to %s that it has not received, and this host has only the public key",
            format_lsn(until).text),
        "give the server and this command the secret key; " FORCE_HINT);
}

err *catch_up(promotion *p)
{
    if (!p->followed)
        return NULL;
    const timeline *followed = timeline_tree_find(&p->model.tree, p->followed);
    lsn position = 0;
    TRY(refuse_other_side(p, &followed->history));
    TRY(refuse_held_timeline(p, &followed->history));
    const history *h = &followed->history;
    TRY(replay_position(p, &position));
    TRY(err_hint(gap_evidence_find_deleted(p->archive, &p->model.tree), FORCE_HINT));
    wal_reach reach = timeline_reach(&p->model.tree, h, position);
    if (reach.gap)
        return err_hint(gap_error(&p->model.tree, h, &reach), "%s" FORCE_HINT,
                        reach.kind == GAP_LOST ? "put the segment back if there is a copy; " : "");
    if (reach.resumes)
        log_warning("the archive's WAL ends before %s; later segments, from %s, cannot be used",
                    timeline_segment_name(&p->model.tree, h, reach.end).text,
                    timeline_segment_name(&p->model.tree, h, reach.resumes).text);

    wal_path path = lineage_path(&p->model, followed);
    wal_ending ending;
    /* A replica that has run past a fork is beyond the end of that timeline's WAL, without having seen it. */
    lsn head = timeline_extent(followed).end ? timeline_extent(followed).end : reach.end;
    err *e = replay_ending(&path, MIN(reach.end, head), &ending);
    if (key_failure_is_for_public_key(e)) {
        err_free(e);
        return check_received(p, MIN(reach.end, head), h);
    }
    TRY(err_hint(e, FORCE_HINT));
    if (!ending.last_record)
        return NULL;
    TRY(apply_delay_lift(p->server, &p->delay));
    return await_replay_of_tails(p, &ending, h);
}

/*
 * A standby does not archive what it streams. What its primary died without archiving would be a gap below
 * the new timeline, and a promoted server soon recycles it.
 */
err *catch_up_archive(promotion *p)
{
    const timeline_tree *tree = &p->model.tree;
    if (!p->followed)
        return NULL;
    const history *h = &timeline_tree_find(tree, p->followed)->history;
    const backup_info *backup = lineage_newest_backup(&p->model, h, LSN_NEVER);
    uint32_t size = tree->segment_size;
    lsn position = 0;
    /* Promotion replays all that was received. */
    TRY(ask_position(p->server, "SELECT greatest(pg_last_wal_receive_lsn(), pg_last_wal_replay_lsn())",
                     &position));
    for (lsn start = backup ? segment_start(backup->start, size) : position; start + size <= position;
         start += size) {
        segment_source source = timeline_segment_source(tree, h, start);
        if (source.timeline && !source.tails)
            continue;
        label name = timeline_segment_name(tree, h, start);
        AUTO_FREE char *path = str_format("%s/pg_wal/%s", p->request->data_directory, name.text);
        if (!file_exists(path))
            continue;
        log_info("archiving %s, which the old primary did not", name.text);
        TRY(err_hint(wal_push(archive_plain(p->archive), path, PUSH_OFFERED, NULL), FORCE_HINT));
    }
    return NULL;
}
