#include "upkeep/health/examination.h"

#include "archive/united.h"
#include "recovery/instant/state.h"
#include "upkeep/retention/rules.h"
#include "wal/timeline/gap_evidence.h"

/* The archive is listed again if a segment that seemed lost has arrived since, up to this many times. */
#define MOST_LISTINGS 3

static err *ask_server(archive *a, examination *x, server_view *view)
{
    const health_request *request = x->request;
    x->health->has_server = !request->ignores_server && watched_server_is_named(&request->server);
    if (!x->health->has_server)
        return NULL;
    /* Any query of an unfinished server may wait for a page, for as long as the store is down. */
    AUTO_LISTING store_listing first = {0};
    if (request->server.data_directory && directory_is_unfinished(request->server.data_directory))
        TRY(store_list(archive_store(a), &(store_query){.prefix = OWN_FOLDER, .limit = 1}, &first));
    err *e = server_view_open(&request->server, request->slot, view);
    x->server = e ? NULL : view;
    if (!err_is(e, ERR_CANCELLED)) {
        condition_warn(x->all, CONDITION_CLUSTER,
                       err_hint(err_wrap(e, "going by the archive alone, since the server cannot be asked"),
                                "start it, or correct -h, -p and -U"));
        e = NULL;
    }
    return e;
}

static err *read_archive(archive *a, examination *x, archive_status *status)
{
    for (int listings = 1;; listings++) {
        bool outdated = false;
        x->health->measured = clock_now();
        TRY(status_load(a, status));
        TRY(gap_evidence_find_deleted(a, &status->model.tree));
        TRY(examination_admit_server(x));
        examination_choose_history(x);
        examination_choose_backup(x);
        if (listings < MOST_LISTINGS)
            TRY(examination_is_outdated(x, &outdated));
        if (!outdated)
            return NULL;
        status_free(status);
    }
}

static void examine_retention(archive *a, const examination *x)
{
    AUTO_POLICY policy_in_force policy = {0};
    retention_policy rules = {0};
    err *e = archive_policy(a, &policy);
    if (!e)
        e = retention_rules_parse(&policy, &rules);
    if (!e && policy_is_empty(&rules))
        e = err_new(ERR_NOT_FOUND,
                    "there is no retention policy, and without one the archive grows for ever");
    if (!e)
        condition_ok(x->all, CONDITION_RETENTION, "there is a policy for `wal-c expire`");
    condition_warn(x->all, CONDITION_RETENTION,
                   err_hint(e, "store one with, for example, `wal-c policy --keep-window 14d`, and run "
                               "`wal-c expire --confirm` daily"));
}

static err *judge(archive *a, const health_request *request, archive_status *status, archive_health *out)
{
    __attribute__((cleanup(server_view_free))) server_view view = {0};
    examination x = {.request = request, .status = status, .health = out, .all = &out->conditions};
    /* The server comes first, or all that it wrote while the archive was listed would count as missing. */
    TRY(ask_server(a, &x, &view));
    TRY(read_archive(a, &x, status));
    out->stored_bytes = status->wal_bytes + status->backup_bytes;
    TRY(examine_writer(&x));
    TRY(examine_backups(&x));
    TRY(examine_slots(&x));
    examine_retention(a, &x);
    examine_fill(&x);
    TRY(examine_wal(&x));
    TRY(examine_mirrors(a, &x));
    return cancel_check();
}

err *health_judge(archive *a, const health_request *request, archive_status *status, archive_health *out)
{
    archive *spread = NULL;
    *out = (archive_health){0};
    TRY(archive_unite(a, UNITE_SPREAD, &spread));
    err *e = judge(spread ? spread : a, request, status, out);
    status->spread = spread;
    return e;
}

err *health_load(archive *a, const watched_server *server, archive_status *status, archive_health *out)
{
    err *e = health_judge(a, &(health_request){*server, .max_lag = -1, .max_backup_age = -1}, status, out);
    conditions_free(&out->conditions);
    return e;
}
