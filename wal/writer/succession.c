#include "wal/writer/succession.h"

#include "archive/presence.h"
#include "base/log.h"
#include "wal/read/overlap.h"
#include "wal/timeline/heads.h"

#define POLL_SECONDS 0.1

typedef VEC(timeline_with_term) timeline_order;

static bool is_among(const timeline_ids *ids, timeline_id id)
{
    VEC_EACH (listed, ids)
        if (*listed == id)
            return true;
    return false;
}

/* Keeps the list in ascending order. */
static void add_once(timeline_ids *ids, timeline_id id)
{
    if (is_among(ids, id))
        return;
    VEC_PUSH(ids, id);
    VEC_SORT(ids, timeline_id_compare);
}

/*
 * Lists the timelines in the order in which they became the cluster's. After a resolution, the list starts
 * with the timeline that it kept.
 */
static void list_in_order(const timeline_tree *tree, const term_book *book, timeline_order *out)
{
    const term *resolution = term_book_resolution(book);
    const timeline *kept = resolution ? timeline_tree_find(tree, resolution->timeline) : NULL;
    if (kept)
        VEC_PUSH(out, (timeline_with_term){kept, resolution});
    VEC_EACH (t, &tree->timelines)
        if (!kept || t->id > resolution->newest)
            VEC_PUSH(out, (timeline_with_term){t, term_book_find(book, t->id)});
}

/*
 * Compares `old` with each later timeline, and stops at the first that began after its last commit. One that
 * began without an archive may not have known of those between, so it is compared in any case. A branch's
 * inherited timelines are judged in its parent.
 */
static err *find_overlaps(archive *a, const timeline_tree *tree, const timeline_order *all,
                          const timeline *old, succession *s)
{
    const timeline_with_term *next = all->items;
    VEC_EACH (r, all)
        next = r->timeline == old ? r + 1 : next;
    for (bool overlaps = true; old->ends_at == LSN_NEVER && next < all->items + all->count; next++) {
        if (!overlaps && !(term_is_partial(next->term) && next->term->beside <= old->id))
            continue;
        if (!next->timeline->has_history_file && !timeline_extent(next->timeline).end)
            continue;
        TRY(timeline_overlaps(a, tree, (timeline_with_term){old, term_book_find(&s->book, old->id)}, *next,
                              &overlaps));
        if (overlaps)
            VEC_PUSH(&s->overlaps, (noted_split){old->id, next->timeline->id});
    }
    return NULL;
}

/*
 * Finds splits that no times show. PostgreSQL follows the highest timeline, even one that was deliberately
 * replaced, and another tool can then promote that server. The new timeline lacks the commits of the one that
 * was chosen, however long ago they were made.
 */
static void find_promotions_from_replaced(const timeline_order *all, succession *s)
{
    const timeline_with_term *chosen = NULL;
    VEC_EACH (r, all) {
        const history *h = &r->timeline->history;
        if (r->term && r->term->origin > TERM_OBSERVED)
            chosen = r;
        if (!chosen || chosen == r || h->count < 2)
            continue;
        timeline_id parent = h->items[h->count - 2].timeline;
        bool was_replaced = parent != chosen->timeline->id && parent <= chosen->term->newest;
        if (was_replaced &&
            timeline_extent(chosen->timeline).end > timelines_shared_until(chosen->timeline, r->timeline))
            VEC_PUSH(&s->overlaps, (noted_split){chosen->timeline->id, r->timeline->id});
    }
}

/* A failover on one side of a split moves that side to the new timeline. */
static timeline_id latest_descendant(const timeline_order *all, const timeline *t, const timeline *rival)
{
    timeline_id latest = t->id;
    VEC_EACH (r, all)
        if (r->timeline->id > latest && history_find(&r->timeline->history, t->id) &&
            timelines_shared_until(r->timeline, t) > timelines_shared_until(r->timeline, rival))
            latest = r->timeline->id;
    return latest;
}

static void add_sides(const timeline_tree *tree, const timeline_order *all, noted_split split, succession *s)
{
    const timeline *older = timeline_tree_find(tree, split.older),
                   *newer = timeline_tree_find(tree, split.newer);
    if (!older || !newer)
        return;
    s->twins = older == newer ? older->id : s->twins;
    add_once(&s->sides, latest_descendant(all, older, newer));
    add_once(&s->sides, latest_descendant(all, newer, older));
    add_once(&s->sides, s->current);
}

static err *judge(archive *a, const timeline_tree *tree, const timeline_order *all, succession *s)
{
    s->current = VEC_LAST(all)->timeline->id;
    VEC_EACH (old, &tree->timelines)
        TRY(find_overlaps(a, tree, all, old, s));
    find_promotions_from_replaced(all, s);
    VEC_EACH (split, &s->overlaps)
        add_sides(tree, all, *split, s);
    VEC_EACH (split, &s->book.splits)
        add_sides(tree, all, *split, s);
    return NULL;
}

err *succession_judge_by_book(archive *a, const timeline_tree *tree, succession *s)
{
    timeline_order all = {0};
    list_in_order(tree, &s->book, &all);
    err *e = all.count ? judge(a, tree, &all, s) : NULL;
    VEC_FREE(&all);
    return err_wrap(e, "find the cluster's timeline");
}

err *succession_judge(archive *a, const timeline_tree *tree, succession *out)
{
    *out = (succession){0};
    TRY(term_book_load(a, &out->book));
    return succession_judge_by_book(a, tree, out);
}

void succession_free(succession *s)
{
    VEC_FREE(&s->sides);
    VEC_FREE(&s->overlaps);
    term_book_free(&s->book);
}

err *succession_require_one(const succession *s)
{
    if (!succession_is_split(s))
        return NULL;
    if (s->sides.count == 1)
        return err_hint(
            err_new(ERR_CONFLICT, "the archive is split: two primaries have written different WAL "
                                  "under the same names, and it holds only what came first"),
            "`wal-c resolve` says how to settle it; until then a recovery needs --timeline %u", s->current);
    AUTO_BUF buf sides = {0};
    VEC_EACH (side, &s->sides)
        buf_printf(&sides, "%s%u",
                   side == s->sides.items        ? ""
                   : side == VEC_LAST(&s->sides) ? " and "
                                                 : ", ",
                   *side);
    return err_hint(err_new(ERR_CONFLICT,
                            "the archive is split: timelines %s were written at the same time, by different "
                            "primaries",
                            buf_text(&sides)),
                    "`wal-c resolve` shows the sides, and `wal-c resolve --keep TIMELINE` settles it; until "
                    "then a recovery must name its side, as with --timeline %u or --timeline %u",
                    s->sides.items[0], *VEC_LAST(&s->sides));
}

err *succession_check_server(const succession *s, timeline_id id)
{
    TRY(term_book_check_not_replaced(&s->book, id));
    const term *resolution = term_book_resolution(&s->book);
    if (id >= s->current || (resolution && s->current == resolution->timeline))
        return NULL;
    const term *successor = term_book_find(&s->book, s->current);
    AUTO_FREE char *place = server_place_describe(successor ? &successor->server : &(server_place){0});
    return err_hint(
        err_new(ERR_CONFLICT,
                "this primary writes timeline %u, but a server on %s has been promoted to timeline %u", id,
                place, s->current),
        "if that server is the cluster, stop this one; if this one is, stop that server and run "
        "`wal-c resolve --keep %u`",
        id);
}

err *succession_timelines_to_keep(archive *a, const timeline_tree *tree, const succession *s,
                                  timeline_ids *out)
{
    if (s->current)
        add_once(out, s->current);
    VEC_EACH (side, &s->sides)
        add_once(out, *side);
    if (tree->timelines.count <= out->count)
        return NULL;
    AUTO_PRESENCES presences running = {0}, doubtful = {0}, alive = {0};
    TRY(presences_find_running(a, &s->book, 0, &running));
    VEC_EACH (p, &running) {
        const timeline *t = timeline_tree_find(tree, p->timeline);
        if (t && timeline_extent(t).end && !is_among(out, p->timeline))
            VEC_PUSH(&doubtful, (presence){p->timeline, .nonce = p->nonce});
    }
    /* If we cannot ask, as on a full disk, each of them must count as alive. */
    err *e = question_ask(a, AWAIT_EVERY_ANSWER, &doubtful, &alive);
    if (err_is(e, ERR_CANCELLED))
        return e;
    VEC_EACH (p, e ? &doubtful : &alive) {
        log_warning("keeping what timeline %u needs, since its primary %s alive", p->timeline,
                    e ? "may be" : "is");
        add_once(out, p->timeline);
    }
    VEC_EACH (p, &alive)
        add_once(out, p->timeline);
    log_and_free(LOG_WARNING, err_wrap(e, "ask which primaries are alive"));
    return NULL;
}

static err *check_no_new_term(archive *a, const timeline_tree *tree, const succession *s)
{
    AUTO_TERM_BOOK term_book now = {0};
    timeline_id newest = tree->timelines.count ? VEC_LAST(&tree->timelines)->id : 1;
    TRY(term_book_load(a, &now));
    VEC_EACH (t, &now.terms)
        if (t->number > term_book_last_number(&s->book) && !term_is_old_news(t, newest))
            return err_new(ERR_CONFLICT, "timeline %u has become the cluster's meanwhile", t->timeline);
    return heads_check_no_newer(a, newest);
}

err *succession_check_unchanged(archive *a, const timeline_tree *tree, const succession *s,
                                const timeline_ids *kept)
{
    timeline_heads heads = {0};
    heads_of_tree(tree, &heads);
    err *e = check_no_new_term(a, tree, s);
    VEC_EACH (head, &heads)
        if (!e && !is_among(kept, head->timeline) && !archive_inherits(a, head->timeline))
            e = heads_check_timeline(a, *head);
    VEC_FREE(&heads);
    return err_is(e, ERR_CONFLICT) ? err_hint(e, "nothing was deleted; run this again") : e;
}

err *succession_remember(archive *a, const succession *s)
{
    VEC_EACH (split, &s->overlaps)
        TRY(err_wrap(term_book_note_split(a, &s->book, *split), "note the split"));
    return NULL;
}

err *succession_find_guards(archive *a, timeline_id id, double patience, writer_guards *out)
{
    *out = (writer_guards){0};
    for (double until = clock_elapsed() + patience;;) {
        presence primary;
        err *e = presence_read(a, id, &primary);
        server_place_free(&primary.server);
        TRY(e);
        out->has_watcher = primary.is_running;
        out->has_stopped = primary.nonce && !primary.is_running;
        if (out->has_watcher || clock_elapsed() >= until)
            break;
        TRY(cancel_sleep(POLL_SECONDS));
    }
    AUTO_TERM_BOOK term_book book = {0};
    TRY(term_book_load(a, &book));
    VEC_EACH (t, &book.terms)
        out->has_term |= t->newest >= id;
    return NULL;
}
