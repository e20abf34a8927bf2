/*
 * A holder represents a running primary in the archive. It records the primary's term, and answers when
 * another host asks whether the primary is alive (archive/presence.h). The watcher, the receiver and
 * `promote` each run one.
 */
#pragma once

#include "archive/presence.h"

typedef struct {
    archive *archive;
    presence primary;    /* its timeline and place, which the caller frees */
    instant promoted_at; /* on this host's clock; 0 if it is not known */
    timeline_id beside;  /* recorded in its term; see archive/terms.h */

    /* Each may be NULL, and runs on the holder's thread. */
    err *(*prove_alive)(void *context); /* before each answer */
    err *(*tend)(void *context);        /* each time that it looks for a question */
    void *context;

    /* What it has done so far. */
    bool has_term, is_present;
    uint64_t answered;
    unsigned looks;
} holder;

/*
 * Gives the timeline an observed term unless a term covers it. `is_new` says that this server has just stored
 * the timeline's history, so that an earlier term with its number was a failed contender's.
 */
MUST_USE err *holder_note_term(const holder *h, bool is_watched, bool is_new);
/* Runs `work`, and answers for the primary meanwhile. The store's errors are logged, and it tries again. */
MUST_USE err *holder_during(holder *h, task_function work, void *argument);
/*
 * Records that the primary has stopped, so that no restore waits for its answer. It runs even after
 * cancellation.
 */
MUST_USE err *holder_give_up(holder *h);
