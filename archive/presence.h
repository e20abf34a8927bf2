/*
 * How one host learns whether a primary on another is alive, with only the store between them.
 *
 * Each timeline's primary has a presence, which says whether it is running. A node that dies cannot change
 * its own, so "running" proves nothing. Whoever needs to know writes a question. A live primary's watcher
 * reads that object every few seconds, and answers a new question by writing its presence again. So an idle
 * cluster only reads, and costs next to nothing.
 */
#pragma once

#include "archive/terms.h"

/* A watcher and a receiver that both look this often cost under a dollar a month at S3's prices. */
#define LOOK_SECONDS 2.25
#define ANSWER_SECONDS (2 * LOOK_SECONDS)

typedef struct {
    timeline_id timeline;
    server_place server;
    bool is_running;
    bool is_shared; /* two servers have run on the timeline at once, so neither can say that it has stopped */
    uint64_t nonce; /* differs at each write; 0 if there has been none */
    lsn archived_until; /* the end of the last segment that its hooks are known to have stored; else 0 */
} presence;
typedef VEC(presence) presences;

/* Gives the primary a new nonce. */
MUST_USE err *presence_write(archive *a, presence *p);
/* One that is absent is not running, and a damaged one is. Free `out` after a failure too. */
MUST_USE err *presence_read(archive *a, timeline_id timeline, presence *out);
/*
 * Appends the primaries that may be running, by timeline. It leaves out those that a deliberate term has
 * replaced, other than that of timeline `also`.
 */
MUST_USE err *presences_find_running(archive *a, const term_book *book, timeline_id also, presences *out);
/* The same in two steps, of which the first needs no terms. Free `out` after a failure too. */
MUST_USE err *presences_load(archive *a, presences *out);
void presences_select_running(const presences *all, const term_book *book, timeline_id also, presences *out);
/* Changes when any of them starts, stops or answers. */
uint64_t presences_digest(const presences *list);
void presences_free(presences *list);
#define AUTO_PRESENCES __attribute__((cleanup(presences_free)))

/* An ID that changes with each new question; 0 if none was ever asked. */
MUST_USE err *question_read(archive *a, uint64_t *id);

typedef enum { AWAIT_FIRST_ANSWER, AWAIT_EVERY_ANSWER } answers_awaited;

/*
 * Asks, and moves those of `running` that answer to `alive`. Those that stop meanwhile are dropped, so the
 * silent ones remain. It takes ANSWER_SECONDS at most, and neither time nor a write if `running` is empty.
 */
MUST_USE err *question_ask(archive *a, answers_awaited awaited, presences *running, presences *alive);
