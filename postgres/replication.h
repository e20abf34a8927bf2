/*
 * A physical replication connection whose waits can be cancelled. One thread uses it at a time, except for
 * `replication_wake`. A lost connection is ERR_TRANSIENT; after any error in a stream, only closing is left.
 */
#pragma once

#include "base/buf.h"
#include "base/clock.h"
#include "postgres/lsn.h"
#include "postgres/session.h"

typedef struct replication replication;

/* With several hosts, libpq picks one as `target_session_attrs` says. */
MUST_USE err *replication_open(const connection_config *config, replication **out);
/* At the address that `s` reached. */
MUST_USE err *replication_open_beside(const session *s, replication **out);
/* Accepts NULL. */
void replication_close(replication *r);
/* For its version, or to open others beside it. */
session *replication_session(const replication *r);

typedef struct {
    uint64_t system_id;
    timeline_id timeline;
    lsn flushed; /* how far it can send */
    uint32_t segment_size;
} server_identity;

MUST_USE err *replication_identify(replication *r, server_identity *out);
/* `name` is trusted. The value, with its unit, is the caller's. */
MUST_USE err *replication_show(replication *r, const char *name, char **value);
/* Appends the history file of a timeline above 1. ERR_NOT_FOUND if the server lacks it. */
MUST_USE err *replication_history(replication *r, timeline_id timeline, buf *content);

typedef enum {
    SLOT_KEPT,
    SLOT_TEMPORARY,   /* it ends with this connection */
    SLOT_PLACEHOLDER, /* likewise, and it holds no WAL */
} slot_lifetime;

typedef struct {
    lsn restart; /* where the WAL that it holds begins; 0 if it holds none, or has been invalidated */
    timeline_id timeline; /* of `restart`; 0 before PostgreSQL 15, which does not say */
} slot_state;

/* ERR_INVALID unless the server would accept the name. */
MUST_USE err *replication_check_slot_name(const char *slot);
/* The slot holds WAL from the last checkpoint's redo point on. ERR_CONFLICT if it exists. */
MUST_USE err *replication_create_slot(replication *r, const char *slot, slot_lifetime lifetime);
/* ERR_NOT_FOUND if there is none. Before 15 this takes an SQL session, and is ERR_DENIED without one. */
MUST_USE err *replication_read_slot(replication *r, const char *slot, slot_state *out);
/* Waits until nobody uses the slot. It may be absent already. */
MUST_USE err *replication_drop_slot(replication *r, const char *slot);

/* ERR_CONFLICT if somebody uses it. */
MUST_USE err *replication_drop_unused_slot(replication *r, const char *slot);

/*
 * Starts to stream. `slot` may be NULL. A missing slot is ERR_NOT_FOUND and one in use ERR_CONFLICT. WAL that
 * the server has removed is ERR_NOT_FOUND too, here or from `replication_receive`.
 */
MUST_USE err *replication_start(replication *r, const char *slot, timeline_id timeline, lsn from);

typedef enum {
    STREAM_IDLE, /* the time ran out, or `replication_wake` was called */
    STREAM_WAL,
    STREAM_KEEPALIVE,
    STREAM_TIMELINE_END, /* the stream is over, and the connection takes commands again */
} stream_event_kind;

typedef struct {
    stream_event_kind kind;
    /* Where the WAL starts, or where the next timeline forks off. WAL received beyond a fork is dead. */
    lsn position;
    const uint8_t *data; /* valid until the next `replication_receive` */
    size_t length;
    lsn server_end; /* how far the server could send; with WAL and keepalives */
    instant sent;   /* with WAL; by the server's clock */
    bool reply_wanted;
    timeline_id next_timeline;
} stream_event;

/*
 * Waits at most `seconds` for the next event. WAL comes without gaps. It is ERR_TRANSIENT if the server shuts
 * down, or stays silent for a minute although it was asked to reply.
 */
MUST_USE err *replication_receive(replication *r, double seconds, stream_event *event);
/* Waits at most `seconds` without reading, which holds the server back. */
MUST_USE err *replication_pause(replication *r, double seconds);
/* Ends the current or the next wait of those two. Any thread may call it. */
void replication_wake(replication *r);

/* Each is the end of what it covers, or 0 for nothing. Slots and synchronous commits go by `flushed`. */
typedef struct {
    lsn written, flushed, applied;
} stream_positions;

/* The server drops a client that is silent for its wal_sender_timeout. */
MUST_USE err *replication_report(replication *r, const stream_positions *positions);
/* Ends the stream once the server has seen every report. The connection then takes commands again. */
MUST_USE err *replication_stop(replication *r);

/* For commands that stream something else than WAL. */

/* Sends a command, whose results `replication_next_result` then yields until one is NULL. */
MUST_USE err *replication_send(replication *r, const char *command);
MUST_USE err *replication_next_result(replication *r, PGresult **result);

typedef struct {
    const uint8_t *data; /* valid until the next call; NULL if none came */
    size_t length;
    bool ended; /* the COPY is over, and results follow */
} copy_message;
MUST_USE err *replication_next_message(replication *r, double seconds, copy_message *out);
