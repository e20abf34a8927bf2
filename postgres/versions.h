/*
 * Everything that wal-c knows to differ between versions of PostgreSQL.
 *
 * Layouts that change again and again are columns of `pg_versions`. What arrived once and stayed is a
 * `pg_feature`. No other file compares a version with a number. To add a major version, compare its server
 * headers with the last one's, add its row, and run its row of `./dev matrix`. A row also tells the library
 * in preload/ that the server's use of files has been checked. That library links only libc, so this table is
 * a plain header.
 *
 * The look-ups never fail: for an unknown version they give the nearest row, which is enough to list, copy or
 * serve what another tool has stored. Whatever would rely on the answer first asks postgres/version_check.h.
 */
#pragma once

#include "base/common.h"

#define PG_OLDEST_MAJOR 13
#define PG_NEWEST_MAJOR 19

/* Each has the value of the first major version with it. */
typedef enum {
    /* Programs, functions and settings. */
    PG_HAS_AMCHECK = 14,
    PG_HAS_IDLE_SESSION_TIMEOUT = 14,
    PG_HAS_IN_HOT_STANDBY = 14,
    PG_HAS_BACKUP_START = 15, /* pg_backup_start, in place of pg_start_backup */
    PG_HAS_RECOVERY_PREFETCH = 15,
    PG_HAS_EVENT_TRIGGERS_SETTING = 17,
    PG_HAS_TRANSACTION_TIMEOUT = 17,
    PG_HAS_HOSTS_FILE = 19,

    /* The replication protocol. */
    PG_ESCAPES_BACKSLASH_IN_MAP = 14, /* in tablespace_map */
    PG_HAS_READ_SLOT = 15,
    PG_SENDS_BACKUP_AS_ONE_STREAM = 15,
    PG_SENDS_MAP_WITH_TABLESPACES = 16,

    /* WAL records, and their replay. */
    PG_STOPS_AT_MINIMAL_WAL = 14,
    PG_HAS_IMAGE_CODECS = 15, /* which gave a page image's flags new meanings */
    PG_LOGS_DATABASE_CREATION = 15,
    PG_HAS_WIDE_STATISTICS_KEYS = 18,

    /* Catalogs. */
    PG_HAS_LOCALES_AS_TEXT = 15,
    PG_HAS_ICU_RULES = 16,
    PG_HAS_SHORT_STATISTICS_TARGET = 16, /* which moved attnum */
    PG_HAS_LOGIN_TRIGGERS = 17,
    PG_HAS_ENFORCED_CONSTRAINTS = 18,
    PG_HAS_ALL_FROZEN_COUNT = 18,

    /* What a loaded library meets. */
    PG_HAS_CLIENT_ONLY_WARNINGS = 14, /* which moved the level of errors up by one */
    PG_HAS_VENDOR_IN_MAGIC = 15,
    PG_HAS_NAME_IN_MAGIC = 18,
    PG_READS_IN_CRITICAL_SECTION = 18,
} pg_feature;

/* Offsets in PostgreSQL's ControlFileData on a 64-bit machine. Those before these have never moved. */
typedef struct {
    uint16_t min_recovery_point, limits, page_size, segment_size, checksums, crc;
} control_layout;

typedef struct {
    int major;
    uint32_t catalog_version;
    uint16_t wal_magic;
    uint16_t overwrite_flag;     /* of a WAL page that follows a torn record; no higher flag is in use */
    uint16_t checkpoint_time_at; /* in a checkpoint's record */
    uint32_t control_version;
    control_layout control;
    uint32_t usual_locks; /* the default of max_locks_per_transaction */
    int in_place_since;   /* the first minor release with allow_in_place_tablespaces */
    int fence_since;      /* the first minor release that postgres/tablespace_fence.h can stop */
} pg_version;

/* clang-format off */
static const pg_version pg_versions[PG_NEWEST_MAJOR - PG_OLDEST_MAJOR + 1] = {
    /*   catalog    magic   flag time  pg_control                            locks minors */
    {13, 202007201, 0xD106, 0x8, 64,   1300, {136, 180, 216, 228, 252, 288}, 64,   8, 5},
    {14, 202107181, 0xD10D, 0x8, 64,   1300, {136, 180, 216, 228, 252, 288}, 64,   5, 0},
    {15, 202209061, 0xD110, 0x8, 64,   1300, {136, 180, 216, 228, 252, 288}, 64,   0, 0},
    {16, 202307071, 0xD113, 0x8, 64,   1300, {136, 180, 216, 228, 252, 288}, 64,   0, 0},
    {17, 202406281, 0xD116, 0x8, 64,   1700, {136, 180, 216, 228, 252, 288}, 64,   0, 0},
    {18, 202506291, 0xD118, 0x8, 64,   1800, {136, 180, 216, 228, 252, 292}, 64,   0, 0},
    {19, 202610061, 0xD122, 0x4, 72,   1905, {144, 188, 224, 240, 268, 308}, 128,  0, 0},
};
/* clang-format on */

/* A `server_version` is a number such as 150004, and a `major` one such as 15. */
static inline int major_of(int server_version)
{
    return server_version / 10000;
}

static inline int minor_of(int server_version)
{
    return server_version % 10000;
}

static inline bool major_is_known(int major)
{
    return major >= PG_OLDEST_MAJOR && major <= PG_NEWEST_MAJOR;
}

static inline const pg_version *pg_version_of_major(int major)
{
    return &pg_versions[CLAMP(major, PG_OLDEST_MAJOR, PG_NEWEST_MAJOR) - PG_OLDEST_MAJOR];
}

/* By the magic number of a WAL page. */
static inline const pg_version *pg_version_of_wal(uint16_t magic)
{
    const pg_version *row = pg_version_of_major(PG_NEWEST_MAJOR);
    while (row > pg_versions && row->wal_magic > magic)
        row--;
    return row;
}

/* NULL if no known version writes this format of pg_control, since no other layout would fit it. */
static inline const control_layout *control_layout_of(uint32_t control_version)
{
    for (size_t i = 0; i < COUNT_OF(pg_versions); i++)
        if (pg_versions[i].control_version == control_version)
            return &pg_versions[i].control;
    return NULL;
}

static inline bool major_has(int major, pg_feature feature)
{
    return major >= (int)feature;
}

static inline bool version_has(int server_version, pg_feature feature)
{
    return major_has(major_of(server_version), feature);
}

static inline bool wal_has(uint16_t magic, pg_feature feature)
{
    return major_has(pg_version_of_wal(magic)->major, feature);
}
