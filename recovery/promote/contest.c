/*
 * The order of a promotion, which must neither lose a commit nor leave two primaries.
 *
 * First we ask whether the old primary is alive, and let the standby catch up. Then we take the next term,
 * which stops synchronous receivers from acknowledging, and catch up again with what arrived meanwhile. Only
 * then is the server told to promote. --force skips the catching up, and goes without a term if the archive
 * cannot be reached or is not this server's. See wal/writer/claim.h.
 */
#include "recovery/promote/contest.h"

#include "archive/united.h"
#include "base/log.h"
#include "postgres/primary.h"
#include "wal/objects/role.h"
#include "wal/timeline/namesakes.h"
#include "wal/writer/claim.h"
#include "wal/writer/holder.h"

/* How long a forced promotion waits for a store that may be down. */
#define FORCED_PATIENCE_SECONDS 5

typedef struct {
    promotion *promotion;
    err *(*promote_server)(promotion *p);
    bool proves; /* that it has replayed the archive */
    bool was_told_to_promote;
    claim claim;
} contest;

/* A standby does not stream while it reads the archive, between attempts, or if its slot is gone. */
static err *refuse_answering_primary(const promotion *p)
{
    AUTO_FREE char *conninfo = NULL;
    TRY(session_required_setting(p->server, "primary_conninfo", &conninfo));
    if (!*conninfo || !primary_answers(conninfo))
        return NULL;
    return err_hint(
        err_new(ERR_CONFLICT, "its primary still answers, so there would be two"),
        "stop the primary first, or replace it with --replace-primary; if another server has that "
        "address now, clear primary_conninfo");
}

static err *refuse_streaming(const promotion *p)
{
    bool streaming = false;
    TRY(session_is_true(p->server, "SELECT true FROM pg_stat_wal_receiver WHERE status = 'streaming'",
                        &streaming));
    if (!streaming)
        return NULL;
    return err_hint(err_new(ERR_CONFLICT, "it is still streaming from its primary, so there would be two"),
                    "stop the primary first, or replace it with --replace-primary; if it has just been lost, "
                    "the standby notices within "
                    "wal_receiver_timeout, or --force promotes now");
}

/* A proof against another cluster's archive, or another branch, would prove nothing. */
static err *check_archive(void *argument)
{
    promotion *p = argument;
    cluster_identity owner;
    TRY(err_hint(archive_unite(p->archive, UNITE_ALL, &p->united), FORCE_HINT));
    p->archive = p->united ? p->united : p->archive;
    TRY(p->request->force ? NULL : archive_insist(p->archive));
    TRY(err_hint(archive_owner(archive_decider(p->archive), &owner), FORCE_HINT));
    TRY(archive_check_owner(p->archive, owner,
                            (cluster_identity){p->cluster.system_id, p->cluster.segment_size}));
    return p->result->archives ? role_check_writer(p->archive, p->request->data_directory) : NULL;
}

static err *load_model(promotion *p)
{
    lineage_free(&p->model);
    return err_hint(lineage_load(p->archive, TIMELINES_WITH_WAL, &p->model), FORCE_HINT);
}

/* A paused recovery was given its side, and perhaps --replace-primary, by `restore`. */
static err *prepare(contest *c)
{
    promotion *p = c->promotion;
    const promote_request *request = p->request;
    AUTO_SUCCESSION succession cluster = {0};
    TRY(load_model(p));
    TRY(c->proves ? namesakes_refuse_among(p->archive, &p->model.tree) : NULL);
    TRY(succession_judge(p->archive, &p->model.tree, &cluster));
    if (request->timeline && !timeline_tree_find(&p->model.tree, request->timeline))
        return err_hint(err_new(ERR_INVALID, "the archive has no timeline %u", request->timeline),
                        "`wal-c status` draws the timelines");
    if (request->timeline && request->timeline != cluster.current && !succession_is_split(&cluster))
        return err_hint(
            err_new(ERR_INVALID, "the archive is not split, and the cluster is timeline %u", cluster.current),
            "leave out --timeline; " FORCE_HINT);
    TRY(c->proves && !request->timeline ? succession_require_one(&cluster) : NULL);
    p->followed = request->timeline ? request->timeline : cluster.current;

    claim restored;
    err_free(claim_load(request->data_directory, &restored));
    c->claim = claim_new(&p->model.tree, &cluster.book, p->followed);
    c->claim.replaces = request->replace_primary || restored.replaces;
    c->claim.is_partial = restored.is_partial;
    c->claim.checks_heads = true;
    claim_free(&restored);
    return p->result->archives ? claim_check_archive(p->archive, &c->claim) : NULL;
}

static err *ask_for_primary(void *argument)
{
    contest *c = argument;
    return c->promotion->result->archives ? claim_ask(c->promotion->archive, &c->claim) : NULL;
}

static err *prove(void *argument)
{
    contest *c = argument;
    return c->proves ? catch_up(c->promotion) : NULL;
}

static err *take_term(contest *c)
{
    const promotion *p = c->promotion;
    return claim_take(p->archive, &c->claim, p->request->data_directory, claim_next_timeline(&c->claim),
                      true);
}

/* Whatever a receiver acknowledged before the term was taken is in the archive by now. */
static err *finish(void *argument)
{
    contest *c = argument;
    TRY(c->proves ? load_model(c->promotion) : NULL);
    TRY(prove(c));
    /* We are about to add WAL ourselves, so growth no longer shows that the old primary is alive. */
    c->claim.checks_heads = false;
    TRY(c->proves ? catch_up_archive(c->promotion) : NULL);
    TRY(take_term(c));
    TRY(claim_save(c->promotion->request->data_directory, NULL));
    TRY(claim_skip_timelines(&c->claim, c->promotion->request->data_directory));
    c->was_told_to_promote = true;
    archive_relax(c->promotion->archive);
    return c->promote_server(c->promotion);
}

static err *win_and_finish(contest *c)
{
    promotion *p = c->promotion;
    TRY(take_term(c));
    holder h = {.archive = archive_plain(p->archive),
                .primary = {claim_next_timeline(&c->claim), server_place_here(p->request->data_directory)},
                .has_term = true};
    err *e = holder_during(&h, finish, c);
    if (!c->was_told_to_promote && h.primary.nonce)
        log_and_free(LOG_DEBUG, holder_give_up(&h));
    server_place_free(&h.primary.server);
    return e;
}

static err *run_contest(contest *c, bool is_standby)
{
    promotion *p = c->promotion;
    bool minds_primary = is_standby && p->result->archives && !p->request->replace_primary;
    if (!c->proves && !p->result->archives)
        return c->promote_server(p);
    TRY(minds_primary ? refuse_answering_primary(p) : NULL);
    TRY(minds_primary && c->proves ? refuse_streaming(p) : NULL);
    err *e = p->request->force ? run_shielded(FORCED_PATIENCE_SECONDS, check_archive, p) : check_archive(p);
    if (e && p->request->force && !cancel_requested()) {
        log_warning("promoting with no term, so nothing stops another primary: %s", err_message(e));
        err_free(e);
        TRY(claim_save(p->request->data_directory, NULL));
        return c->promote_server(p);
    }
    TRY(e);
    TRY(prepare(c));
    /* A replica that lags on purpose must keep its lag if its primary turns out to be alive. */
    TRY(p->delay.value ? ask_for_primary(c) : NULL);
    TRY(p->delay.value ? prove(c) : RUN_TOGETHER(c, ask_for_primary, prove));
    /* A standby turns to its primary only once it has caught up. */
    TRY(minds_primary && c->proves ? refuse_streaming(p) : NULL);
    return p->result->archives ? win_and_finish(c) : c->promote_server(p);
}

err *contest_and_promote(promotion *p, bool is_standby, err *(*promote_server)(promotion *p))
{
    contest c = {p, promote_server, .proves = is_standby && !p->request->force};
    err *e = run_contest(&c, is_standby);
    claim_free(&c.claim);
    return e;
}
