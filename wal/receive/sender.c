#include "wal/receive/sender.h"

#include "archive/wal_objects.h"
#include "base/log.h"
#include "base/text.h"
#include "postgres/versions.h"
#include "wal/objects/role.h"

#define APPLICATION_NAME "wal_c"

err *sender_connect(const connection_config *connection, bool wants_primary, wal_sender *out)
{
    connection_config config = *connection;
    AUTO_FREE char *read_only = NULL;
    config.application_name = APPLICATION_NAME;
    config.wants_primary = wants_primary || session_names_several_hosts(&config);
    TRY(replication_open(&config, &out->walsender));
    TRY(replication_identify(out->walsender, &out->identity));
    /* PostgreSQL 13 has nothing better. A primary that is read-only by default passes for a standby. */
    bool knows_standby =
        version_has(session_version(replication_session(out->walsender)), PG_HAS_IN_HOT_STANDBY);
    TRY(replication_show(out->walsender, knows_standby ? "in_hot_standby" : "transaction_read_only",
                         &read_only));
    out->is_primary = text_equal(read_only, "off");
    return NULL;
}

static err *check_role(const wal_sender *s, archive *a)
{
    AUTO_FREE char *text = NULL;
    /* A copy or a branch writes only after a promotion. */
    if (s->identity.timeline > 1)
        TRY(err_ignore(ERR_NOT_FOUND, replication_show(s->walsender, ROLE_SETTING, &text)));
    return role_check_setting(a, text);
}

/* A copy that was made without the archive at hand has no role, but does not archive either. */
static err *refuse_unmarked_copy(const wal_sender *s, archive *a)
{
    label name = history_name(s->identity.timeline);
    AUTO_FREE char *mode = NULL;
    AUTO_WAL_OBJECTS wal_objects any = {0};
    bool known = false;
    TRY(replication_show(s->walsender, "archive_mode", &mode));
    if (!text_equal(mode, "off"))
        return NULL;
    TRY(wal_object_exists(a, name.text, &known));
    TRY(wal_objects_list(a, "", 1, &any));
    if (known || any.count == 0)
        return NULL;
    return err_hint(
        err_new(ERR_INVALID,
                "this server may be a copy: its archive_mode is off, and its timeline %u is new to %s",
                s->identity.timeline, archive_location(a)),
        "if it is the cluster now, say so by running `wal-c wal-push pg_wal/%s` on it", name.text);
}

/* A server need not have its ancestors' files, and its own history stands in for them. */
static err *store_ancestors(const wal_sender *s, archive *a)
{
    for (size_t i = 0; i + 1 < s->history.count; i++) {
        timeline_id timeline = s->history.items[i].timeline;
        AUTO_BUF buf text = {0};
        bool exists = timeline == 1 || archive_inherits(a, timeline);
        if (!exists)
            TRY(wal_object_exists(a, history_name(timeline).text, &exists));
        if (!exists)
            TRY(err_ignore(ERR_NOT_FOUND, replication_history(s->walsender, timeline, &text)));
        if (text.length > 0)
            TRY(wal_object_store_history(a, timeline, &text));
    }
    return NULL;
}

/*
 * Refuses to begin a new archive where one has vanished. The receiver cannot read the server's list of
 * archives (wal/objects/known_archives.h), but a slot that holds WAL shows that a receiver has run before.
 */
static err *refuse_vanished(const wal_sender *s, archive *a, const char *slot)
{
    bool is_established = false;
    slot_state state = {0};
    TRY(archive_is_established(a, &is_established));
    if (!is_established)
        TRY(err_ignore(ERR_DENIED,
                       err_ignore(ERR_NOT_FOUND, replication_read_slot(s->walsender, slot, &state))));
    return state.restart ? archive_vanished(a) : NULL;
}

static err *admit_history(wal_sender *s, archive *a)
{
    timeline_id timeline = s->identity.timeline;
    AUTO_BUF buf text = {0};
    TRY(refuse_unmarked_copy(s, a));
    TRY(replication_history(s->walsender, timeline, &text));
    TRY(s->history.count > 0 ? NULL : history_parse(timeline, &text, &s->history));
    TRY(wal_object_store_history(a, timeline, &text));
    return store_ancestors(s, a);
}

err *sender_admit(wal_sender *s, archive *a, const char *slot)
{
    timeline_id timeline = s->identity.timeline;
    TRY(check_role(s, a));
    TRY(refuse_vanished(s, a, slot));
    TRY(archive_claim(a, sender_cluster(s)));
    if (archive_inherits(a, timeline))
        return err_hint(err_new(ERR_INVALID, "the server's timeline %u belongs to the parent of branch %s",
                                timeline, archive_branch_name(a)),
                        "stream from the branch's own server, or leave out --branch");
    if (timeline > 1)
        return admit_history(s, a);
    return s->history.count > 0 ? NULL : history_parse(timeline, &(buf){0}, &s->history);
}

server_place sender_place(const wal_sender *s)
{
    const char *host = PQhost(session_connection(replication_session(s->walsender)));
    bool is_local = !host || *host == '/' || *host == '@' || text_equal(host, "localhost");
    return is_local ? server_place_here(NULL) : (server_place){str_copy(host)};
}

err *sender_hold_wal(wal_sender *s, const char *slot)
{
    slot_state state;
    /* Asking spares the server's log an error at every connection. Before 15 that would take SQL. */
    if (version_has(session_version(replication_session(s->walsender)), PG_HAS_READ_SLOT)) {
        err *e = replication_read_slot(s->walsender, slot, &state);
        if (!err_is(e, ERR_NOT_FOUND))
            return e;
        err_free(e);
    }
    err *e = replication_create_slot(s->walsender, slot, SLOT_KEPT);
    s->made_slot = !e;
    if (!e)
        log_info("created the replication slot \"%s\"", slot);
    return err_ignore(ERR_CONFLICT, e);
}

static bool slot_is_invalidated(const wal_sender *s, const char *slot)
{
    slot_state state = {0};
    return err_succeeded(replication_read_slot(s->walsender, slot, &state)) && state.restart == 0;
}

err *sender_start(wal_sender *s, const char *slot, timeline_id timeline, lsn from)
{
    err *e = replication_start(s->walsender, slot, timeline, from);
    if (err_is(e, ERR_SYSTEM) && slot_is_invalidated(s, slot)) {
        log_and_free(LOG_WARNING, e);
        TRY(replication_drop_slot(s->walsender, slot));
        TRY(sender_hold_wal(s, slot));
        e = replication_start(s->walsender, slot, timeline, from);
    }
    if (err_is(e, ERR_CONFLICT))
        e = err_hint(e,
                     "the server frees the slot of a receiver that has vanished within wal_sender_timeout; "
                     "a second receiver needs a --slot of its own");
    return err_is(e, ERR_CONFLICT) || err_is(e, ERR_NOT_FOUND) ? err_as(ERR_TRANSIENT, e) : e;
}

void sender_close(wal_sender *s)
{
    replication_close(s->walsender);
    history_free(&s->history);
    *s = (wal_sender){0};
}
