#include "backup/restore/catch_up.h"

#include <fcntl.h>

#include "backup/restore/new_timeline.h"
#include "base/file.h"
#include "base/log.h"
#include "base/progress.h"
#include "postgres/primary.h"
#include "wal/fetch.h"
#include "wal/heads.h"
#include "wal/push.h"
#include "wal/role.h"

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

/* A standby does not stream while it reads the archive, between attempts, or if its slot is gone. */
static err *refuse_answering_primary(const promotion *p)
{
    AUTO_FREE char *conninfo = NULL;
    TRY(session_required_setting(p->server, "primary_conninfo", &conninfo));
    if (!p->result->archives || !*conninfo || !primary_answers(conninfo))
        return NULL;
    return err_hint(err_new(ERR_CONFLICT, "its primary still answers, so there would be two"),
                    "stop the primary first; if another server has that address now, clear primary_conninfo");
}

static err *refuse_streaming(const promotion *p)
{
    bool streaming = false;
    TRY(session_is_true(p->server, "SELECT true FROM pg_stat_wal_receiver WHERE status = 'streaming'",
                        &streaming));
    if (!streaming || !p->result->archives)
        return NULL;
    return err_hint(err_new(ERR_CONFLICT, "it is still streaming from its primary, so there would be two"),
                    "stop the primary first; if it has just been lost, the standby notices within "
                    "wal_receiver_timeout, or --force promotes now");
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

static err *prove_caught_up(promotion *p)
{
    const timeline *followed = NULL;
    lsn position = 0;
    TRY(refuse_answering_primary(p));
    TRY(refuse_streaming(p));
    TRY(err_hint(lineage_load(p->archive, TIMELINES_WITH_WAL, &p->model), FORCE_HINT));
    if (p->model.tree.timelines.count == 0)
        return NULL;
    followed = VEC_LAST(&p->model.tree.timelines);
    const history *h = &followed->history;
    TRY(replay_position(p, &position));
    wal_reach reach = timeline_reach(&p->model.tree, h, position);
    if (reach.gap)
        return err_hint(err_new(ERR_CORRUPT,
                                "the archive has a gap: it lacks WAL segment %s but goes on at %s",
                                timeline_segment_name(&p->model.tree, h, reach.end).text,
                                timeline_segment_name(&p->model.tree, h, reach.resumes).text),
                        "put the segment back if there is a copy; " FORCE_HINT);
    if (reach.resumes)
        log_warning("the archive's WAL ends before %s; later segments, from %s, cannot be used",
                    timeline_segment_name(&p->model.tree, h, reach.end).text,
                    timeline_segment_name(&p->model.tree, h, reach.resumes).text);

    wal_path path = lineage_path(&p->model, followed);
    wal_ending ending;
    /* A replica that has run past a fork is beyond the end of that timeline's WAL, without having seen it. */
    lsn head = timeline_extent(followed).end ? timeline_extent(followed).end : reach.end;
    TRY(err_hint(replay_ending(&path, MIN(reach.end, head), &ending), FORCE_HINT));
    if (ending.last_record)
        TRY(await_replay_of_tails(p, &ending, h));
    /* A standby turns to its primary only once it has caught up. */
    TRY(refuse_streaming(p));
    AUTO_FREE char *heads = heads_describe(&p->model.tree, followed->id);
    err *e = p->result->archives ? heads_check(p->archive, heads) : NULL;
    if (!err_is(e, ERR_CONFLICT))
        return e;
    err_free(e);
    return err_hint(err_new(ERR_CONFLICT, "the archive grew meanwhile, so the old primary is alive"),
                    "stop it first");
}

/*
 * A standby does not archive what it streams. What its primary died without archiving would be a gap below
 * the new timeline, and a promoted server soon recycles it.
 */
static err *archive_streamed_segments(promotion *p)
{
    const timeline_tree *tree = &p->model.tree;
    if (!p->result->archives || tree->timelines.count == 0)
        return NULL;
    const history *h = &VEC_LAST(&tree->timelines)->history;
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
        TRY(err_hint(wal_push(p->archive, path, PUSH_OFFERED, NULL), FORCE_HINT));
    }
    return NULL;
}

/* A proof against another cluster's archive, or another branch, would prove nothing. */
static err *check_archive(const promotion *p)
{
    cluster_identity owner;
    TRY(err_hint(archive_owner(p->archive, &owner), FORCE_HINT));
    TRY(archive_check_owner(p->archive, owner,
                            (cluster_identity){p->cluster.system_id, p->cluster.segment_size}));
    return p->result->archives ? role_check_writer(p->archive, p->request->data_directory) : NULL;
}

err *catch_up(promotion *p)
{
    TRY(check_archive(p));
    TRY(prove_caught_up(p));
    return archive_streamed_segments(p);
}
