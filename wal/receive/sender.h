/* The server that a receiver streams from, and the proof that its WAL belongs in the archive. */
#pragma once

#include "archive/archive.h"
#include "archive/server_place.h"
#include "postgres/replication.h"

typedef struct {
    replication *walsender;
    server_identity identity;
    history history;
    bool is_primary;
    bool made_slot;
} wal_sender;

/* Among several hosts, or with `wants_primary`, it takes a primary unless the user has said otherwise. */
MUST_USE err *sender_connect(const connection_config *connection, bool wants_primary, wal_sender *out);
/* Refuses another cluster, a copy and another branch's server. Then stores its timelines' history files. */
MUST_USE err *sender_admit(wal_sender *s, archive *a, const char *slot);
/* The caller frees it. */
server_place sender_place(const wal_sender *s);
/* Creates the slot unless it exists. */
MUST_USE err *sender_hold_wal(wal_sender *s, const char *slot);
/* Starts to stream. A slot that the server has invalidated is made anew. */
MUST_USE err *sender_start(wal_sender *s, const char *slot, timeline_id timeline, lsn from);
/* Accepts one that is all zeros. */
void sender_close(wal_sender *s);

static inline cluster_identity sender_cluster(const wal_sender *s)
{
    return (cluster_identity){s->identity.system_id, s->identity.segment_size};
}
