/*
 * The further archives that hold the same cluster. Each is a whole archive, with its own owner, key, policy,
 * leases and findings. The archive that names them is called the first. A mirror has no mirrors of its own,
 * and the mirrors of a branch are the branches of that name in the mirrors.
 *
 * WAL is acknowledged once one of them holds it, so any of them may lack what another has.
 */
#pragma once

#include "archive/archive.h"
#include "archive/mirror_list.h"

/* It belongs to the archive that gave it, and lasts as long. Any number of threads may share one. */
typedef struct mirror mirror;

typedef struct {
    mirror *items[2 * MOST_MIRRORS];
    size_t count;
} mirror_set;

/*
 * The mirrors in force, and then WAL-G's failover storages. It reads the policy unless that is known, this
 * host names the mirrors itself, or it knows of some and the first archive is down. A policy that cannot be
 * read is an error only if this host knows of no mirror.
 */
MUST_USE err *archive_mirrors(archive *a, mirror_set *out);
/*
 * The same without a request: by the policy if this process has read it, else by this host's settings and by
 * what its processes read last. That is enough to know where else to try, but not to prove anything absent.
 */
MUST_USE err *archive_mirrors_known(archive *a, mirror_set *out);

/* The one of this name, which for a failover storage is in any case. Its error lists the names. */
MUST_USE err *archive_find_mirror(archive *a, const char *name, mirror **out);

const char *mirror_name(const mirror *m);
/* Its address or its settings file, for messages. */
const char *mirror_place(const mirror *m);
/* A failover storage is written only while no other archive takes the WAL, and so is not whole. */
bool mirror_is_failover(const mirror *m);
/*
 * Opens it at the first call, on the first archive's engine, and makes no request. Do not close `*out`.
 * It does not check whose the archive is.
 */
MUST_USE err *mirror_open(mirror *m, archive **out);

/*
 * Opens an archive or a mirror once more, with an engine of its own, so that it can be fed from another
 * archive and cannot take that one's threads or memory. `a` must outlive it.
 */
MUST_USE err *archive_open_apart(const archive *a, uint64_t memory, double retry_timeout, archive **out);

/* The archive whose `mirror_open` gave this one; otherwise `a` itself. */
archive *archive_first(const archive *a);
/* Which kind of archive `mirror_open` gave, if it gave this one. */
bool archive_is_mirror(const archive *a);
bool archive_is_failover(const archive *a);
/* The mirror's name, or FIRST_ARCHIVE_NAME. */
const char *archive_mirror_name(const archive *a);

/* Whether this host should compare the archive with its mirrors now. It makes no request. */
bool mirrors_are_due(archive *first);

/* For `archive_close`. */
void mirrors_close(archive *a);
