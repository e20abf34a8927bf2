/* Each key of an archive in a versioned bucket, with all its versions and the part that it plays. */
#pragma once

#include "archive/archive.h"
#include "base/json.h"
#include "storage/versions.h"

/* A branch's keys have the same roles as the main archive's. */
typedef enum {
    ROLE_WAL_FILE,
    ROLE_TAIL,
    ROLE_IN_BACKUP, /* anything in a backup's folder */
    ROLE_SENTINEL,
    ROLE_MARKER,
    ROLE_VERDICT,  /* says what is damaged, sound or expired */
    ROLE_PRESENCE, /* says whether a primary is running */
    ROLE_PASSING,  /* of use only while one job runs */
    ROLE_RECORD,   /* any other of wal-c's */
} key_role;

typedef struct key_history {
    const char *key;
    key_role role;
    const store_version *versions; /* newest first */
    size_t count;
    const struct key_history *sentinel; /* of the backup that it is in; NULL if that never had one */
} key_history;

typedef struct {
    store_versions versions;
    VEC(key_history) keys; /* in byte order */
} archive_history;

/* Lists the folders of wal-c and WAL-G, and nothing beside them. Free `out` after a failure too. */
MUST_USE err *archive_history_load(archive *a, archive_history *out);
void archive_history_free(archive_history *all);
#define AUTO_ARCHIVE_HISTORY __attribute__((cleanup(archive_history_free)))

/* The segment that a WAL file's or a backup's key names. False for other keys, and for a branch's. */
bool key_segment(const key_history *h, wal_name *out);
/* Whether it is the one object in a backup's folder that is rewritten in normal use. */
bool key_is_metadata(const key_history *h);

/* `*out` stays NULL if the version is no small JSON document. */
MUST_USE err *version_read_record(archive *a, const store_version *version, json_t **out);

/* These give NULL if the key had no object then. */
const store_version *key_at(const key_history *h, instant when);
const store_version *key_now(const key_history *h);
/* The first object stored after that time, or NULL. */
const store_version *key_first_after(const key_history *h, instant when);
