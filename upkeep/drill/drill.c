/*
 * A drill restores a scratch server and checks it. Its result is recorded for `status` only if it says
 * something about the archive, which an interrupt, a mistaken option or a missing key does not.
 */
#include "upkeep/drill/drill.h"

#include <math.h>

#include "archive/united.h"
#include "base/hash.h"
#include "base/log.h"
#include "base/process.h"
#include "recovery/scratch/access.h"
#include "storage/crypto/key_ids.h"
#include "upkeep/drill/examine.h"

typedef struct {
    archive *archive;
    const drill_request *request;
    drill_record *record;
    host_findings *findings;
    scratch *scratch;
    bool names_target; /* the user has named a target, a backup or a timeline */
} drill;

static err *pick_target(const archive_status *status, recovery_goal *goal)
{
    uint64_t total = 0;
    VEC_EACH (window, &status->windows)
        total += window->last_position - window->first->finish + 1;
    uint64_t drawn = total ? random64() % total : 0;
    VEC_EACH (window, &status->windows) {
        uint64_t length = window->last_position - window->first->finish + 1;
        if (drawn < length) {
            goal->target =
                (recovery_target){TARGET_LSN, .position = window->first->finish + drawn, .before = true};
            goal->timeline = window->timeline->id;
            return NULL;
        }
        drawn -= length;
    }
    return err_hint(err_new(ERR_NOT_FOUND, "nothing can be recovered"),
                    "take a backup with `wal-c backup-push`");
}

static err *survey(const drill *d)
{
    AUTO_STATUS archive_status status = {0};
    archive_health health;
    TRY(health_load(archive_answering(d->archive), &d->request->production, &status, &health));
    if (!isinf(health.lag_seconds))
        d->record->seconds_at_risk = health.lag_seconds;
    return d->request->random_target ? pick_target(&status, &d->request->restore->goal) : NULL;
}

/* What fails here says nothing about the archive, and so is not recorded. */
static err *prepare(const drill *d)
{
    cluster_identity owner;
    TRY(restore_request_check(d->request->restore));
    return archive_owner(d->archive, &owner);
}

static err *examine(const drill *d)
{
    AUTO_FREE char *database = way_in_database_of(&d->request->restore->server.connection);
    double started = clock_elapsed();
    err *e = examine_server(
        &(drill_checks){d->scratch, database, d->request->checks, archive_engine(d->archive)->size.jobs});
    d->record->check_seconds = clock_elapsed() - started;
    return e;
}

static err *rehearse(drill *d, plan_announcer announce)
{
    d->record->target = target_describe(&d->request->restore->goal.target);
    restore_result result = {0};
    err *e = scratch_start(d->scratch, d->archive, d->request->restore, SCRATCH_REHEARSAL, announce, &result);
    d->record->backup = str_copy(result.backup.name);
    host_findings_move(&result.real_findings, d->findings);
    if (!e || d->findings->count > 0)
        d->record->configuration = json_host_findings(d->findings);
    if (!e) {
        d->record->download_seconds = result.download_seconds;
        d->record->replay_seconds = result.replay_seconds;
        e = examine(d);
    }
    restore_result_free(&result);
    return e;
}

/* Of a key that only the WAL needs, the scratch server gives us no more than text. */
static bool lacks_key(archive *a, const err *failure)
{
    if (!failure || err_is(failure, ERR_KEY))
        return failure != NULL;
    err *e = archive_check_key(archive_answering(a));
    writer_abilities can = {.reads_own = true};
    if (!e && archive_keys(a)->writes == CIPHER_OPENPGP)
        e = keyring_try_writer(archive_keys(a), &can);
    bool is_lacking = !can.reads_own || err_is(e, ERR_KEY) || err_is(e, ERR_INVALID);
    err_free(e);
    return is_lacking;
}

err *drill_run(archive *a, const drill_request *request, plan_announcer announce, drill_record *out,
               host_findings *findings)
{
    const recovery_goal *wanted = &request->restore->goal;
    drill d = {a, request, out, findings,
               .names_target = wanted->target.kind != TARGET_NONE || wanted->backup || wanted->timeline};
    *out = (drill_record){.host = process_host_name(), .seconds_at_risk = -1, -1, -1, -1};
    err *e = prepare(&d);
    /* The survey asks production, so it goes before the scratch server hides libpq's variables. */
    err *surveyed = e ? NULL : survey(&d);
    if (!e)
        e = scratch_open(request->scratch, "drill", &d.scratch);
    bool has_begun = !e;
    e = has_begun ? scratch_close(d.scratch, surveyed ? surveyed : rehearse(&d, announce))
                  : err_first(e, surveyed);
    out->finished = clock_now();
    out->failure = e ? str_copy(err_message(e)) : NULL;
    bool target_was_refused = d.names_target && !out->backup && err_is(e, ERR_INVALID);
    if (has_begun && !err_is(e, ERR_CANCELLED) && !target_was_refused && !lacks_key(a, e))
        log_and_free(LOG_WARNING, err_wrap(drill_record_put(a, out), "store the result"));
    return err_wrap(e, "drill");
}
