/*
 * A throwaway server at a recovery target, for `drill`, `undo` and `extract`.
 *
 * It often runs on production's host, so it can neither reach anything nor be reached: it has a private
 * socket, no network address and no background jobs, and its triggers do not fire. One thread uses a scratch
 * server at a time. Several may be started and used side by side, once all of them are opened.
 */
#pragma once

#include "recovery/restore/restore.h"

typedef struct scratch scratch;

/*
 * Makes a private directory in `parent`, named after `command`. First removes those that this user's killed
 * runs have left there, with their servers. It takes libpq's variables out of the environment, since they
 * describe production, so no other thread may be running.
 */
MUST_USE err *scratch_open(const char *parent, const char *command, scratch **out);
/* Stops the server and removes everything, even after an interrupt. Takes over `outcome`; accepts NULL. */
MUST_USE err *scratch_close(scratch *s, err *outcome);
/* The private directory, in which the caller may keep files of its own. */
const char *scratch_path(const scratch *s);

typedef enum {
    SCRATCH_REHEARSAL, /* downloaded whole, and as durable as a real restore, so that its timing is true */
    SCRATCH_THIN,      /* downloads what it reads; a backup that cannot be thin is restored whole */
} scratch_kind;

/*
 * Restores and starts the server. Of `wanted` it takes the goal, the programs, the user's changes, the spare
 * database, and whether to promote or pause. Pausing needs a target, and keeps the locks of the transactions
 * that were open there. `announce` may be NULL. Free `out` after a failure too.
 */
MUST_USE err *scratch_start(scratch *s, archive *a, const restore_request *wanted, scratch_kind kind,
                            plan_announcer announce, restore_result *out);

/*
 * A superuser's session, free of the timeouts and the role that a database or a user imposes. `database` is a
 * plain name, and NULL takes any. One that does not exist is ERR_NOT_FOUND. On a promoted server, the
 * database's prepared transactions are rolled back first, since nobody would ever release their locks.
 */
MUST_USE err *scratch_connect(scratch *s, const char *database, session **out);

/*
 * Runs one of PostgreSQL's client programs as that superuser. `arguments` ends with NULL. `output` gets what
 * it prints, complaints included.
 */
MUST_USE err *scratch_run(scratch *s, const char *program, const char *database, const char *const *arguments,
                          buf *output);
/* Streams what pg_dump writes with these arguments. Its complaint becomes the error's message. */
MUST_USE err *scratch_dump(scratch *s, const char *database, const char *const *arguments, sink out);

/* What a thin server has downloaded since it started; 0 for another. */
uint64_t scratch_downloaded(const scratch *s);
