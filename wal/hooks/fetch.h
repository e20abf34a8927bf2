/* Fetching one WAL file into place, with the checks that it must pass before a server replays it. */
#pragma once

#include "archive/archive.h"
#include "base/staged.h"

/* Inside pg_wal: the WAL that `restore` fetched while the files downloaded. */
#define PREFETCHED_FOLDER "wal-c.prefetched"
/* Inside pg_wal. While it exists, a standby is served as if with `follow_tail`. */
#define FOLLOW_TAIL_FILE "wal-c.follow-tail"

typedef struct {
    const char *name;
    const char *destination;
    bool accept_gap;  /* a missing file is absent even if later ones exist */
    bool follow_tail; /* even a standby gets the open segment, from its tails */
    /* Asked just before the destination is replaced, which true prevents. May be NULL. */
    bool (*is_abandoned)(void *context);
    void *context;
} fetch_request;

/* Whether the archive held no such object when `restore` planned this recovery. */
bool fetch_expects_absence(const fetch_request *request);
/* Whether even a standby gets tails, by the request or by FOLLOW_TAIL_FILE. */
bool fetch_follows_tail(const fetch_request *request);

/*
 * Puts the verified file at the destination, or leaves nothing new there. Success with `*found` false means
 * that recovery may safely take the file as absent. An archive that does not exist is an error.
 */
MUST_USE err *wal_fetch(archive *a, const fetch_request *request, bool *found);

/* Checks a whole segment that was downloaded elsewhere, and puts it at the destination. */
MUST_USE err *wal_fetch_install(archive *a, const fetch_request *request, staged_file *segment);

/* Installs the segment if `restore` has fetched it already. ERR_NOT_FOUND if it has not. */
MUST_USE err *wal_fetch_prefetched(archive *a, const fetch_request *request);
/*
 * The same for a history file, which the server asks for more than once, and for the stand-in of a skipped
 * one. False if it must be fetched.
 */
bool wal_fetch_prefetched_history(const fetch_request *request);
