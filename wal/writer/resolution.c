#include "wal/writer/resolution.h"

#include "archive/presence.h"
#include "archive/united.h"
#include "base/log.h"
#include "wal/read/overlap.h"
#include "wal/timeline/heads.h"

typedef struct {
    archive *archive;
    timeline_tree tree;
    succession cluster;
    resolution *result;
} resolver;

static void add_side(resolver *r, timeline_id id)
{
    VEC_EACH (side, &r->result->sides)
        if (side->timeline == id)
            return;
    VEC_PUSH(&r->result->sides, (split_side){.timeline = id, .parts_at = LSN_NEVER});
}

/* A side that has failed over may have its last commit on an ancestor. */
static err *find_last_commit(const resolver *r, const timeline *t, split_side *side)
{
    wal_ending ending = {0};
    for (size_t i = t->history.count; i-- > 0 && !ending.last_commit;) {
        const history_span *span = &t->history.items[i];
        const timeline *own = timeline_tree_find(&r->tree, span->timeline);
        if (own && span->end > side->parts_at)
            TRY(timeline_last_commit(&(wal_path){r->archive, &r->tree, &t->history}, own,
                                     (wal_run){MAX(span->begin, side->parts_at), span->end}, &ending));
    }
    side->last_commit = ending.last_commit;
    side->last_commit_time = ending.commit_time;
    return NULL;
}

static err *describe_side(const resolver *r, split_side *side)
{
    const timeline *t = timeline_tree_find(&r->tree, side->timeline);
    const term *own = term_book_find(&r->cluster.book, t->id);
    presence primary;
    err *e = presence_read(r->archive, t->id, &primary);
    side->server = server_place_copy(primary.server.data_directory || !own ? &primary.server : &own->server);
    side->may_be_running = primary.is_running;
    server_place_free(&primary.server);
    TRY(e);
    side->is_replaced = term_book_replacement(&r->cluster.book, t->id) != NULL;
    side->head = timeline_extent(t).end;
    VEC_EACH (other, &r->result->sides)
        side->parts_at =
            MIN(side->parts_at, timelines_shared_until(t, timeline_tree_find(&r->tree, other->timeline)));
    e = find_last_commit(r, t, side);
    side->is_unreadable = err_is(e, ERR_CORRUPT) || err_is(e, ERR_KEY) || err_is(e, ERR_NOT_FOUND);
    if (!side->is_unreadable)
        return e;
    log_and_free(LOG_WARNING, err_wrap(e, "find the last commit of timeline %u", t->id));
    return NULL;
}

/* In a split only a side may be kept. Keeping its ancestor would also give up that side's later commits. */
static err *check_choice(const resolver *r, timeline_id keep)
{
    const timeline *t = timeline_tree_find(&r->tree, keep);
    if (!t || t->ends_at != LSN_NEVER)
        return err_hint(err_new(ERR_INVALID, "the archive has no timeline %u of its own", keep),
                        "`wal-c resolve` shows the sides");
    bool is_side = !succession_is_split(&r->cluster);
    VEC_EACH (side, &r->cluster.sides)
        is_side |= *side == keep;
    if (!is_side)
        return err_hint(err_new(ERR_INVALID, "timeline %u is no side of the split", keep),
                        "`wal-c resolve` shows the sides");
    return NULL;
}

/* With no split, the cluster's primary is production, and one wrong number would stop its commits. */
static err *refuse_fencing_cluster(const resolver *r, timeline_id keep)
{
    AUTO_PRESENCES presences running = {0}, alive = {0};
    presence primary;
    if (succession_is_split(&r->cluster) || keep == r->cluster.current)
        return NULL;
    err *e = presence_read(r->archive, r->cluster.current, &primary);
    VEC_PUSH(&running, primary);
    TRY(e || !primary.is_running
            ? e
            : question_ask(archive_decider(r->archive), AWAIT_FIRST_ANSWER, &running, &alive));
    if (alive.count == 0)
        return NULL;
    AUTO_FREE char *place = server_place_describe(&alive.items[0].server);
    return err_hint(err_new(ERR_CONFLICT,
                            "the archive is not split, and the primary of its timeline %u is alive, on %s",
                            r->cluster.current, place),
                    "if timeline %u is to replace it, stop that server first", keep);
}

static err *record_choice(const resolver *r, timeline_id keep)
{
    term chosen = {.number = term_book_last_number(&r->cluster.book) + 1,
                   .origin = TERM_RESOLVED,
                   .timeline = keep,
                   .newest = VEC_LAST(&r->tree.timelines)->id,
                   .server = server_place_here(NULL),
                   .began = clock_now()};
    heads_of_tree(&r->tree, &chosen.heads);
    err *e = term_take(archive_decider(r->archive), &chosen);
    if (!e)
        e = term_spread(r->archive, chosen.number);
    term_free(&chosen);
    if (!err_is(e, ERR_CONFLICT))
        return e;
    err_free(e);
    return err_hint(err_new(ERR_CONFLICT, "another server or person changed the cluster meanwhile"),
                    "look again with `wal-c resolve`");
}

static err *run(resolver *r, timeline_id keep)
{
    resolution *result = r->result;
    TRY(keep ? archive_insist(r->archive) : NULL);
    TRY(timeline_tree_load(r->archive, TIMELINES_WITH_WAL, &r->tree));
    TRY(succession_judge(r->archive, &r->tree, &r->cluster));
    TRY(keep ? check_choice(r, keep) : NULL);
    TRY(keep ? refuse_fencing_cluster(r, keep) : NULL);
    result->was_split = succession_is_split(&r->cluster);
    result->twins = r->cluster.twins;
    result->cluster = keep ? keep : result->was_split ? 0 : r->cluster.current;
    VEC_EACH (side, &r->cluster.sides)
        add_side(r, *side);
    if (r->cluster.current)
        add_side(r, r->cluster.current);
    if (keep)
        add_side(r, keep);
    VEC_EACH (side, &result->sides)
        TRY(describe_side(r, side));
    result->has_changed =
        keep && (result->was_split || result->sides.count > 1 || result->sides.items[0].is_replaced);
    return result->has_changed ? record_choice(r, keep) : NULL;
}

err *resolve(archive *a, timeline_id keep, resolution *out)
{
    resolver r = {.archive = a, .result = out};
    *out = (resolution){0};
    err *e = run(&r, keep);
    succession_free(&r.cluster);
    timeline_tree_free(&r.tree);
    return e;
}

void resolution_free(resolution *r)
{
    VEC_EACH (side, &r->sides)
        server_place_free(&side->server);
    VEC_FREE(&r->sides);
}
