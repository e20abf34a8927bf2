/* Where a repair looks for a good copy of an object. Private to this folder. */
#pragma once

#include "archive/mirrors.h"
#include "upkeep/repair/repair.h"

typedef struct {
    archive *archive; /* that is being mended */
    cluster_identity owner;
    VEC(archive *) others; /* that hold the same cluster; one that fails is replaced by NULL */
    mended_objects *mended;
} repair;

/* Finds the other archives. Free `r->others` after a failure too. */
MUST_USE err *repair_open(repair *r);

/* A place that may have a good copy. */
typedef struct {
    archive *archive; /* for a version, one in which its key shows that version */
    const char *key;  /* of the version; NULL for another archive */
    label name;
} repair_source;

/*
 * Proves the source's copy good, and stores it. It fails with ERR_NOT_FOUND, ERR_CORRUPT or ERR_KEY if that
 * copy is of no use. It must pass what goes wrong in the archive that is being mended to
 * `repair_own_failure`.
 */
typedef err *(*mend_attempt)(repair *r, const repair_source *from, void *argument);

/*
 * Tries the other archives, and then the older versions of the keys that start with `prefix`, newest first.
 * Finding no good copy is no error.
 */
MUST_USE err *repair_try_sources(repair *r, const char *prefix, mend_attempt attempt, void *argument,
                                 bool *is_mended);
/* Marks an error as one that ends the repair, and not as the source's. Passes NULL through. */
MUST_USE err *repair_own_failure(err *e);
bool repair_is_about_content(const err *e);
/* Takes over the failure of another archive, and leaves that out from now on unless only one object failed.
 */
MUST_USE err *repair_pass_over(archive **other, err *e);

/*
 * Stores the source's object under the same key, in place of any other. With `reencrypts` it goes from the
 * source's key to the archive's own.
 */
MUST_USE err *repair_copy(repair *r, const repair_source *from, const char *key, bool reencrypts);
MUST_USE err *repair_store(repair *r, const repair_source *from, const char *key, const buf *stored);
