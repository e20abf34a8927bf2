/*
 * A claim is a server's request to become the cluster's primary. `restore` and `promote` make it.
 *
 * The steps have a fixed order: ask whether a primary is alive, take the next term, and only then look for
 * the last WAL. A synchronous receiver does the reverse (wal/receive/fence.h), so whichever of the two is
 * first, every acknowledged commit is replayed.
 *
 * A restored server may be started hours later, or never, and a term taken early would fence a primary that
 * has come back meanwhile. So `restore` only asks, and saves the claim in pg_wal. `wal-fetch` takes the term
 * when recovery reaches the end of the WAL. The question stays in the archive all that time, so the second
 * check need not wait for an answer again.
 *
 * With mirrors, the archive must be a united one. The first archive decides who gets the term, which is then
 * copied to the others before the last WAL is looked for, since a receiver may acknowledge through any of
 * them.
 */
#pragma once

#include "wal/writer/succession.h"

#define CLAIM_FILE "wal-c.claim"

typedef struct {
    uint64_t token;       /* marks the terms that it takes */
    uint64_t after;       /* the last term when it was made */
    timeline_id followed; /* whose WAL the server replays */
    timeline_heads heads; /* when it was made; the last is the newest timeline's */

    bool replaces;     /* it replaces any live primary, and so does not ask */
    bool checks_heads; /* it fails if WAL arrives beyond `heads` */
    bool is_partial;   /* it goes without an archive, so any commit that its server lacks is a split */
    bool lacks_first;  /* that archive is the first */
    timeline_id next;  /* the number that a partial claim skips to (wal/timeline/skipped.h); else 0 */
    label take_at;     /* the segment at which the planned WAL ends; empty to wait for the promotion */

    bool has_asked;
    uint64_t silent; /* the digest of the presences that did not answer */
    bool is_taken;
} claim;

claim claim_new(const timeline_tree *tree, const term_book *book, timeline_id followed);
void claim_free(claim *c);
/*
 * Refuses an archive that was opened without all that belong to it, such as a mirror by itself, unless those
 * are excused. It then sets the claim's `lacks_first` or `is_partial`.
 */
MUST_USE err *claim_check_archive(archive *a, claim *c);
/* If some member of the archive is silent, or it lacks the first, makes the claim partial, and warns of what
 * that means. */
void claim_note_left_out(archive *a, claim *c);
/* The number that a promotion would get now. */
timeline_id claim_next_timeline(const claim *c);
/* Makes the server pass over the numbers before that one. Call it only when it is about to promote. */
MUST_USE err *claim_skip_timelines(const claim *c, const char *data_directory);

/*
 * ERR_CONFLICT if a primary is alive, or if another server has become the cluster since the claim was made.
 */
MUST_USE err *claim_ask(archive *a, claim *c);
/*
 * Asks, and then takes a term for the timeline, or for a later one if the claim skips it. Once it has one, it
 * checks that the term is still the last. If the store is full, or the credentials may not write terms, it
 * warns and goes on.
 */
MUST_USE err *claim_take(archive *a, claim *c, const char *data_directory, timeline_id next, bool is_watched);

/* NULL removes the directory's claim. */
MUST_USE err *claim_save(const char *data_directory, const claim *c);
/* ERR_NOT_FOUND if the directory has none. Free `out` after a failure too. */
MUST_USE err *claim_load(const char *data_directory, claim *out);
