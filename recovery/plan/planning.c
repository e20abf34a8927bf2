#include "recovery/plan/planning.h"

#include "archive/united.h"
#include "base/log.h"
#include "postgres/primary.h"
#include "recovery/plan/membership.h"
#include "recovery/plan/timeline_choice.h"
#include "wal/timeline/gap_evidence.h"
#include "wal/timeline/namesakes.h"

static err *load_model(void *argument)
{
    planning *p = argument;
    TRY(lineage_load(p->source, TIMELINES_WITH_WAL, &p->model));
    TRY(namesakes_refuse_among(p->source, &p->model.tree));
    bool has_target = p->request->goal.target.kind != TARGET_NONE;
    return has_target ? NULL : gap_evidence_find_deleted(p->source, &p->model.tree);
}

static err *load_terms(void *argument)
{
    planning *p = argument;
    return term_book_load(p->source, &p->cluster.book);
}

static err *check_is_first(void *argument)
{
    planning *p = argument;
    return claim_check_archive(p->source, &p->claim);
}

/* Fails unless the server that a standby is to follow belongs to the archive's history. */
static err *identify_primary(const planning *p, server_identity *primary)
{
    replication *walsender = NULL;
    err *e =
        replication_open(&(connection_config){.database = p->request->server.upstream.primary}, &walsender);
    if (!e)
        e = replication_identify(walsender, primary);
    if (!e)
        e = membership_check(p->source, walsender, primary);
    replication_close(walsender);
    return e;
}

/*
 * The user's timeline, or else that of the primary which a standby is told to follow. 0 leaves the choice to
 * the planner, as when that primary is out of reach or the archive does not know its timeline.
 */
static timeline_id wanted_timeline(const planning *p)
{
    const restore_request *request = p->request;
    if (request->goal.timeline || !request->server.upstream.primary || p->model.tree.timelines.count <= 1)
        return request->goal.timeline;
    server_identity primary = {0};
    err *e = identify_primary(p, &primary);
    bool is_known = !e && timeline_tree_find(&p->model.tree, primary.timeline);
    log_and_free(LOG_DEBUG, err_wrap(e, "learn the primary's timeline"));
    return is_known ? primary.timeline : 0;
}

/*
 * Making an abandoned timeline the cluster would drop the current one's commits. A split is exempt: there
 * each side keeps its commits, and only `resolve` gives any up.
 */
static err *refuse_turning_back(const planning *p)
{
    const timeline *current = timeline_tree_find(&p->model.tree, p->cluster.current);
    const timeline *named = timeline_tree_find(&p->model.tree, p->request->goal.timeline);
    if (!named || p->request->server.takes_over || succession_is_split(&p->cluster) ||
        history_find(&named->history, current->id) || timeline_divergence(named, current) == LSN_NEVER)
        return NULL;
    return err_hint(
        err_new(ERR_CONFLICT, "the cluster is timeline %u, and timeline %u lacks its WAL from %s on",
                current->id, named->id, format_lsn(timeline_divergence(named, current)).text),
        "leave out --timeline; or add --as-copy to look at timeline %u, or --take-over to go back to "
        "it and give up those commits",
        named->id);
}

/*
 * A standby asks again, a server with a target stops at nothing less, and a rehearsal is thrown away. Any
 * other would silently lack the commits that only a silent archive holds.
 */
static bool needs_every_archive(const restore_request *request)
{
    const new_server *server = &request->server;
    return new_server_contends(server) ||
           (request->goal.target.kind == TARGET_NONE && !new_server_is_standby(server) &&
            !new_server_is_throwaway(server));
}

static void note_left_out(planning *p)
{
    const new_server *server = &p->request->server;
    const char *names = p->left_out = archive_left_out(p->source);
    /* The plan counts on an archive that has answered, so a recovery that ended without it would fall short.
     */
    if (needs_every_archive(p->request))
        p->plan.without = names;
    else if (archive_is_united(p->source))
        p->plan.without =
            new_server_is_standby(server) ? archive_settings(p->source)->mirrors.without : EVERY_ARCHIVE;
    if (new_server_contends(server))
        claim_note_left_out(p->source, &p->claim);
    else if (names)
        log_warning("this plan lacks whatever only the archive %s holds", names);
}

static err *make_plan(planning *p)
{
    const restore_request *request = p->request;
    TRY(archive_load_branch(p->source));
    TRY(RUN_TOGETHER(p, load_model, load_terms,
                     new_server_contends(&request->server) ? check_is_first : NULL));
    /* WAL-G's archives record no segment size. It is read from the WAL, which takes the right key. */
    cluster_identity owner;
    TRY(archive_owner(p->source, &owner));
    TRY(owner.segment_size ? NULL : archive_check_key(archive_answering(p->source)));
    TRY(succession_judge_by_book(p->source, &p->model.tree, &p->cluster));
    TRY(recovery_plan_make(&p->model, &p->cluster, request, wanted_timeline(p), &p->plan));
    if (!new_server_contends(&request->server))
        return NULL;
    TRY(refuse_turning_back(p));
    claim checked = p->claim;
    p->claim = claim_new(&p->model.tree, &p->cluster.book, p->plan.timeline->id);
    p->claim.lacks_first = checked.lacks_first;
    p->claim.is_partial = checked.is_partial;
    p->claim.replaces = request->server.replaces_primary;
    if (request->goal.target.kind == TARGET_NONE)
        p->claim.take_at = segment_name(p->plan.timeline->id, p->plan.end, p->model.tree.segment_size);
    return NULL;
}

err *planning_run(planning *p)
{
    TRY(restore_request_check(p->request));
    err *e = needs_every_archive(p->request) ? archive_insist(p->source) : NULL;
    if (!e)
        e = make_plan(p);
    if (!e)
        note_left_out(p);
    archive_relax(p->source);
    /* What the plan misses may be in an archive that has not answered. */
    err *silence = e && !needs_every_archive(p->request) ? archive_silence(p->source) : NULL;
    if (silence)
        log_warning("%s", err_message(silence));
    err_free(silence);
    return e;
}

/* Left to itself, a standby follows the highest number, even that of a timeline which was given up. */
bool planning_holds_timeline(const planning *p)
{
    bool is_named = p->request->goal.timeline != 0;
    if (is_named || !new_server_is_standby(&p->request->server) ||
        p->plan.timeline == VEC_LAST(&p->model.tree.timelines))
        return is_named;
    log_warning(
        "the standby is held to timeline %u, since the archive has a newer one that it must not follow; "
        "after the next failover, set its recovery_target_timeline to latest",
        p->plan.timeline->id);
    return true;
}

/* The archive alone is enough to start on, so a primary that is out of reach is no reason to stop. */
err *planning_check_upstream(const planning *p, server_limits *limits)
{
    const upstream *followed = &p->request->server.upstream;
    AUTO_BUF buf conninfo = {0}, password = {0};
    if (!followed->primary)
        return NULL;
    TRY(primary_conninfo_prepare(followed->primary, "", &conninfo, &password));
    err *e = primary_prepare(followed->primary, p->plan.backup->system_id,
                             p->request->dry_run ? NULL : followed->slot, limits);
    /* A replica of another history than its leader's would start, and then never stream. */
    if (!e && new_server_is_patronis(&p->request->server))
        return err_wrap(identify_primary(p, &(server_identity){0}), "compare the leader with the archive");
    if (!err_is(e, ERR_TRANSIENT))
        return e;
    log_and_free(LOG_WARNING, err_hint(e, "the standby will keep trying"));
    return NULL;
}

void planning_free(planning *p)
{
    free(p->left_out);
    claim_free(&p->claim);
    succession_free(&p->cluster);
    lineage_free(&p->model);
}
