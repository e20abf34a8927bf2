/* What an archive must keep because a mirror, or the archive whose mirror it is, has not caught up with it.
 */
#pragma once

#include "upkeep/mirror/settled.h"

typedef VEC(settled_record) peer_records;

/*
 * For each peer, what is settled. It compares the two where it can, and otherwise goes by the archive's
 * record. `will_delete` stores the result first, so that what is deleted is not brought back. Free `out`
 * after a failure too.
 */
MUST_USE err *owed_find(archive *a, bool will_delete, peer_records *out);
bool owed_backup(const peer_records *peers, const char *name);
/* Adds all that is not settled of this timeline, holes included, so that none of it is recorded as expired.
 */
void owed_add_wal(const peer_records *peers, timeline_id id, wal_ranges *set);
void peer_records_free(peer_records *peers);
