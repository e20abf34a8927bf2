/*
 * Whether a slot of wal-c's receiver holds WAL that nobody reads, which fills the server's disk.
 *
 * A receiver that is being restarted, or is working through a backlog, looks the same at one glance. So a
 * slot is stalled only if it stays as it is for some seconds.
 */
#include "upkeep/health/examination.h"

#include "base/text.h"

/*
 * Longer than the packaged unit takes to restart a receiver, and than a receiver's pause between connections.
 */
#define PATIENCE_SECONDS 3
#define POLL_SECONDS 0.1

static bool is_suspect(const server_view *server, const slot_view *slot)
{
    lsn open_segment = segment_start(server->identity.flushed, server->identity.segment_size);
    return slot->is_active ? slot->is_bloated : slot->restart > 0 && slot->restart < open_segment;
}

static err *stays_stalled(const examination *x, const slot_view *slot, bool *stalled)
{
    *stalled = true;
    for (double until = clock_elapsed() + PATIENCE_SECONDS; *stalled && clock_elapsed() < until;) {
        slot_views now = {0};
        TRY(cancel_sleep(POLL_SECONDS));
        err *e = server_view_slots(x->server, x->request->slot, &now);
        *stalled = false;
        VEC_EACH (same, &now)
            *stalled |= text_equal(same->name.text, slot->name.text) && same->restart == slot->restart &&
                        is_suspect(x->server, same);
        VEC_FREE(&now);
        TRY(e);
    }
    return NULL;
}

static err *advise(err *e, const slot_view *slot)
{
    return err_hint(e, "%s, or if it is retired, run SELECT pg_drop_replication_slot('%s')",
                    slot->is_active ? "see the log of `wal-c wal-receive`" : "start `wal-c wal-receive`",
                    slot->name.text);
}

static err *examine_slot(const examination *x, const slot_view *slot)
{
    lsn flushed = x->server->identity.flushed;
    bool stalled = false;
    if (is_suspect(x->server, slot))
        TRY(stays_stalled(x, slot, &stalled));
    if (stalled)
        condition_fail(
            x->all, CONDITION_SLOT,
            advise(err_new(ERR_INVALID, "the slot \"%s\" has stalled, and holds %s of WAL on the server",
                           slot->name.text, format_size(flushed - MIN(slot->restart, flushed)).text),
                   slot));
    else if (!slot->is_active && !is_suspect(x->server, slot))
        condition_warn(
            x->all, CONDITION_SLOT,
            advise(err_new(ERR_INVALID, "no receiver reads the slot \"%s\"", slot->name.text), slot));
    else
        condition_ok(x->all, CONDITION_SLOT, "a receiver reads the slot \"%s\"", slot->name.text);
    return NULL;
}

err *examine_slots(const examination *x)
{
    if (!x->server || !x->server->sql) {
        condition_unknown(x->all, CONDITION_SLOT, "%s",
                          x->server ? "the role may not open an SQL session" : "no server was asked");
        return NULL;
    }
    if (x->server->slots.count == 0)
        condition_ok(x->all, CONDITION_SLOT, "wal-c has no slot on this server");
    VEC_EACH (slot, &x->server->slots) {
        err *e = examine_slot(x, slot);
        if (err_is(e, ERR_CANCELLED))
            return e;
        condition_warn(x->all, CONDITION_SLOT, err_wrap(e, "watch the slot \"%s\"", slot->name.text));
    }
    return NULL;
}
