/* The two scratch servers, just before and just after a transaction's commit. Each starts only if needed. */
#pragma once

#include "recovery/scratch/scratch.h"
#include "recovery/undo/transaction.h"

typedef struct {
    scratch *server;
    session *session; /* in the transaction's database; NULL until the server runs */
    char *database;
} copy;

typedef struct {
    archive *archive;
    const restore_request *wanted;
    const transaction *transaction;
    copy before, after;
    staged_file segment; /* that of the commit */
} copies;

/* Makes their directories in `parent`. Close `c` after a failure too. */
MUST_USE err *copies_open(const char *parent, copies *c);
/* Starts those that are asked for and do not run yet, side by side. */
MUST_USE err *copies_start(copies *c, bool before, bool after);
/* Takes over `outcome`. */
MUST_USE err *copies_close(copies *c, err *outcome);

/* One that runs, for questions to which both have the same answer. */
static inline copy *copies_any(copies *c)
{
    return c->before.session ? &c->before : &c->after;
}

/* The settings that decide how values are written as text. Whatever reads that text needs them too. */
MUST_USE err *copy_text_settings(const copy *c, buf *statements);
