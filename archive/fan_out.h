/*
 * Stores one thing in an archive and in its mirrors.
 *
 * The server waits for this, so it succeeds once any one of them has it. The rules:
 * - It waits for all that keep up. One that fails, or takes far longer than another, is given up and noted as
 *   down (archive/outages.h), so the next writes pass it by until it has been caught up.
 * - Those that are noted as down are tried if no other succeeds, and WAL-G's failover storages after those.
 * - A refusal is no outage. If the first archive refuses the writer or what it offers, or any archive holds
 *   something else under that name, the write fails.
 * - A mirror may be taken out of the list at any time. So what the first archive lacks counts as stored only
 *   in one that is still a mirror afterwards.
 */
#pragma once

#include "archive/mirrors.h"

typedef struct {
    archive *items[1 + 2 * MOST_MIRRORS];
    size_t count;
} archive_set;

typedef struct {
    /* Called once for each archive, side by side. It must be safe to repeat, and stop when it is cancelled.
     */
    err *(*store)(void *context, archive *one);
    void *context;
    uint64_t size;      /* in bytes, which sets how long an archive may take */
    bool first_decides; /* the mirrors wait for the first, so that they get nothing that it refuses */
} shared_write;

/* `holders` gets those that succeeded, and may be NULL. Without mirrors it only calls `store`. */
MUST_USE err *fan_out(archive *first, const shared_write *write, archive_set *holders);

/* Whether this error of the first archive leaves the mirrors to go on without it. It may make a request. */
bool fan_out_is_outage(archive *first, const err *e);
/* Fails unless it answers within a few seconds and, if it is a mirror proper, is set up as one. */
MUST_USE err *archive_probe(archive *a);
/* Opens it and does the same. */
MUST_USE err *mirror_reach(mirror *m, archive **out);

/*
 * For a job that reads before it writes: the archives that answer and are not noted as down, the first one
 * first. If there are none, it is any one that answers, or else the first. `*is_all` may be NULL.
 */
MUST_USE err *archives_in_service(archive *first, archive_set *out, bool *is_all);
/* Whether it has a mirror or a failover storage that is written with another key. It makes no request. */
bool mirrors_have_other_keys(archive *first);
bool archives_share_key(const archive *a, const archive *b);
