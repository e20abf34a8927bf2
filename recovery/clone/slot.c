#include "recovery/clone/slot.h"

#include "base/log.h"
#include "base/task.h"
#include "postgres/primary.h"

#define UNDO_SECONDS 10

/* Streams for a moment. Without SQL, that is the only way to move a slot or to learn that it is free. */
static err *touch(replication *walsender, const char *name, lsn position)
{
    server_identity server;
    TRY(replication_identify(walsender, &server));
    TRY(replication_start(walsender, name, server.timeline, server.flushed));
    TRY(replication_report(walsender, &(stream_positions){position, position}));
    return replication_stop(walsender);
}

err *clone_slot_reserve(replication *walsender, const char *name, clone_slot *out)
{
    *out = (clone_slot){.walsender = walsender, .name = name};
    err *e = replication_create_slot(walsender, name, SLOT_PLACEHOLDER);
    out->existed = err_is(e, ERR_CONFLICT);
    if (!out->existed)
        return err_hint(e, "--slot needs room for two slots while the clone runs; see max_replication_slots");
    err_free(e);
    return err_hint(touch(walsender, name, 0), "name another slot, or stop what uses this one");
}

/* The first connection has been idle for long, and may have been closed. */
err *clone_slot_keep(clone_slot *slot, lsn position)
{
    replication *walsender = NULL;
    TRY(replication_open_beside(replication_session(slot->walsender), &walsender));
    err *e = NULL;
    if (!slot->existed) {
        err_free(replication_drop_slot(slot->walsender, slot->name));
        e = replication_create_slot(walsender, slot->name, SLOT_KEPT);
        slot->created = !e || err_is(e, ERR_CANCELLED) || err_is(e, ERR_TRANSIENT);
    }
    if (!e)
        e = touch(walsender, slot->name, position);
    replication_close(walsender);
    return e;
}

static err *drop(void *argument)
{
    const clone_slot *slot = argument;
    replication *walsender = NULL;
    TRY(replication_open_beside(replication_session(slot->walsender), &walsender));
    err *e = replication_drop_unused_slot(walsender, slot->name);
    if (!e)
        log_info(SLOT_DROPPED_NOTICE, slot->name);
    replication_close(walsender);
    return e;
}

void clone_slot_undo(clone_slot *slot)
{
    if (slot->created)
        log_and_free(LOG_ERROR,
                     err_wrap(run_shielded(UNDO_SECONDS, drop, slot),
                              "the slot \"%s\" may remain on the source, and hold its WAL", slot->name));
    slot->created = false;
}
