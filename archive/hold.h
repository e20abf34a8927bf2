/*
 * A hold is a record that tells expiry that a reader still needs a backup or WAL. Any number of readers may
 * hold the same one.
 *
 * A hold never fails or delays its job: it is written in the background, and a reader that may not write goes
 * on without it.
 */
#pragma once

#include "archive/lease_record.h"

typedef struct hold hold;

/* Holds what `kind` says of `name`, in `a` and in its ancestors up to `home`, until the hold is ended. */
hold *hold_begin(archive *a, archive *home, const char *name, job_kind kind);
/* The same where something else keeps it too, so that a hold that cannot be written is no news. */
hold *hold_begin_spare(archive *a, archive *home, const char *name, job_kind kind);
/* Starts to give it up, so that ending it later need not wait. Accepts NULL. */
void hold_let_go(hold *h);
/* Gives it up and frees it. Accepts NULL. */
void hold_end(hold *h);
