/*
 * Who writes to the archive: whether the server is the cluster, whether a second primary has written, and
 * whether a term and a watcher guard against that.
 */
#include "upkeep/health/examination.h"

#include "base/log.h"
#include "wal/objects/role.h"

/*
 * Without an SQL session, asking may leave an error in the server's log. So it then asks only where a copy or
 * a branch is likely, and those write only after a promotion.
 */
static err *check_role(const examination *x)
{
    const server_view *server = x->server;
    archive *a = x->status->archive;
    AUTO_FREE char *role = NULL;
    if (server->sql || archive_branch_name(a) ||
        (server->identity.timeline > 1 &&
         (x->status->branches.count > 0 || server->identity.timeline != x->status->succession.current)))
        TRY(server_view_role(server, &role));
    return role_check_setting(a, role);
}

err *examination_admit_server(examination *x)
{
    cluster_identity owner;
    if (!x->server)
        return NULL;
    const server_identity *server = &x->server->identity;
    TRY(archive_owner(x->status->archive, &owner));
    err *stranger = archive_check_owner(x->status->archive, owner,
                                        (cluster_identity){server->system_id, server->segment_size});
    /* The saved settings name production's server even when a branch is looked at, so this is no failure. */
    err *relative = stranger ? NULL : check_role(x);
    if (err_is(relative, ERR_CANCELLED))
        return relative;
    x->server = stranger || relative ? NULL : x->server;
    condition_fail(x->all, CONDITION_CLUSTER, stranger);
    condition_warn(x->all, CONDITION_CLUSTER, err_wrap(relative, "going by the archive alone"));
    return NULL;
}

/* The archive's history is preferred to the server's, since that is all that a restore will have. */
static const history *history_of_server(const examination *x)
{
    const timeline *t = timeline_tree_find(&x->status->model.tree, x->server->identity.timeline);
    return t ? &t->history : x->server->history.count > 0 ? &x->server->history : NULL;
}

void examination_choose_history(examination *x)
{
    const succession *line = &x->status->succession;
    const timeline *current = timeline_tree_find(&x->status->model.tree, line->current);
    const history *own = x->server ? history_of_server(x) : NULL;
    bool leads = own && (!x->server->is_standby || !current || succession_is_split(line) ||
                         !timeline_tree_find(&x->status->model.tree, history_timeline(own)));
    x->history = leads ? own : current ? &current->history : NULL;
}

static bool histories_equal(const history *a, const history *b)
{
    for (size_t i = 0; i < MIN(a->count, b->count); i++)
        if (a->items[i].timeline != b->items[i].timeline || a->items[i].end != b->items[i].end)
            return false;
    return a->count == b->count;
}

/* Two servers can bear one timeline's number, and only one of them gets its WAL archived. */
static err *check_same_timeline(const examination *x)
{
    const server_view *server = x->server;
    const timeline *t = timeline_tree_find(&x->status->model.tree, server->identity.timeline);
    lsn head = t ? timeline_extent(t).end : 0, flushed = server->identity.flushed;
    if (t && t->has_history_file && server->history.count > 0 &&
        !histories_equal(&t->history, &server->history))
        return err_hint(err_new(ERR_CONFLICT, "the archive's timeline %u is another server's", t->id),
                        "what this server commits cannot be archived here; stop it, or give it an archive of "
                        "its own with `wal-c init --force --archive NEW_PATH`");
    /* It may have written and archived more since it was first asked. */
    if (head > flushed) {
        err *e = server_view_position(server, &flushed);
        flushed = e ? head : flushed;
        log_and_free(LOG_DEBUG, e);
    }
    if (head <= flushed)
        return NULL;
    return err_hint(err_new(ERR_CONFLICT, "this primary is at %s, but the archive has its timeline up to %s",
                            format_lsn(flushed).text, format_lsn(head).text),
                    "a copy of it has archived here, or it was set back in time, as by a disk snapshot. What "
                    "it commits cannot be archived "
                    "here; stop it and run `wal-c restore`, or give it an archive of its own");
}

static void examine_standby(examination *x)
{
    const server_identity *standby = &x->server->identity;
    const history_span *shared = x->history ? history_find(x->history, standby->timeline) : NULL;
    if (!x->history || !x->server->walsender || (shared && standby->flushed <= shared->end)) {
        condition_ok(x->all, CONDITION_CLUSTER, "this server is a standby of the cluster");
        return;
    }
    condition_warn(x->all, CONDITION_CLUSTER,
                   err_hint(err_new(ERR_CONFLICT,
                                    "this standby is on timeline %u, and cannot follow the "
                                    "cluster's timeline %u from there",
                                    standby->timeline, history_timeline(x->history)),
                            "rebuild it with `wal-c restore --delta --standby`"));
    x->server = NULL;
}

static void examine_cluster(examination *x)
{
    if (!x->server) {
        condition_unknown(x->all, CONDITION_CLUSTER, "no server was asked");
    } else if (x->server->is_standby) {
        examine_standby(x);
    } else {
        timeline_id id = x->server->identity.timeline;
        condition_ok(x->all, CONDITION_CLUSTER, "this server is the cluster's primary, on timeline %u", id);
        condition_fail(x->all, CONDITION_CLUSTER, succession_check_server(&x->status->succession, id));
        condition_fail(x->all, CONDITION_CLUSTER, check_same_timeline(x));
    }
    x->health->reached_server = x->server != NULL;
}

static err *unprotected(writer_guards guards)
{
    if (guards.has_term && guards.has_watcher)
        return NULL;
    if (guards.has_stopped)
        return err_hint(
            err_new(ERR_NOT_FOUND, "the primary's watcher saw it stop, and none has started since"),
            "if it is running again, `wal-c check` on its host starts one");
    const char *lack = guards.has_watcher ? "no term"
                       : guards.has_term  ? "no watcher"
                                          : "no term and no watcher";
    const char *risk = guards.has_watcher ? "a second primary is found only from its WAL"
                                          : "a restore elsewhere cannot ask whether it is alive";
    return err_hint(
        err_new(ERR_NOT_FOUND, "the primary has %s, so %s", lack, risk),
        "if it is running, archive with this wal-c rather than WAL-G or an older one, leave the setting "
        "`worker` on, and " TERMS_POLICY_HINT);
}

static err *examine_protection(const examination *x)
{
    writer_guards guards;
    if (!x->history) {
        condition_unknown(x->all, CONDITION_PROTECTION, "nothing has been archived yet");
        return NULL;
    }
    TRY(succession_find_guards(x->status->archive, history_timeline(x->history), x->request->watcher_patience,
                               &guards));
    condition_ok(x->all, CONDITION_PROTECTION, "the primary has a term and a watcher");
    condition_warn(x->all, CONDITION_PROTECTION, unprotected(guards));
    return NULL;
}

err *examine_writer(examination *x)
{
    condition_ok(x->all, CONDITION_SPLIT, "no two primaries have written at the same time");
    condition_fail(x->all, CONDITION_SPLIT, succession_require_one(&x->status->succession));
    examine_cluster(x);
    return examine_protection(x);
}
