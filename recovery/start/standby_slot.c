#include "recovery/start/standby_slot.h"

#include "base/log.h"
#include "base/task.h"
#include "postgres/primary.h"

#define REQUEST_SECONDS 40

typedef struct {
    const upstream *followed;
    bool was_made;
} slot_job;

static err *make(void *argument)
{
    slot_job *job = argument;
    return primary_create_slot(job->followed->primary, job->followed->slot, &job->was_made);
}

/* An interrupt must not leave it unknown whether the slot is ours. */
err *standby_slot_make(const upstream *followed, bool *was_made)
{
    slot_job job = {followed};
    TRY(cancel_check());
    err *e = followed->slot ? run_shielded(REQUEST_SECONDS, make, &job) : NULL;
    *was_made = job.was_made;
    e = err_wrap(e, "create the slot \"%s\"", followed->slot);
    if (!err_is(e, ERR_TRANSIENT))
        return err_hint(e, "the files are in place; the same command with --delta tries again");
    log_and_free(LOG_WARNING,
                 err_hint(e,
                          "the standby follows only the archive until the primary has that slot: "
                          "SELECT pg_create_physical_replication_slot('%s')",
                          followed->slot));
    return NULL;
}

static err *drop(void *argument)
{
    const slot_job *job = argument;
    return primary_drop_slot(job->followed->primary, job->followed->slot);
}

void standby_slot_undo(const upstream *followed)
{
    err *e = run_shielded(REQUEST_SECONDS, drop, &(slot_job){followed});
    if (!e)
        log_info(SLOT_DROPPED_NOTICE, followed->slot);
    log_and_free(LOG_ERROR,
                 err_wrap(err_ignore(ERR_CONFLICT, e),
                          "the slot \"%s\" may remain on the primary, and hold its WAL", followed->slot));
}
