/* An archive: a store in WAL-G's layout that belongs to one cluster. Any number of threads may share one. */
#pragma once

#include "storage/engine.h"
#include "storage/store.h"

#define WAL_FOLDER "wal_005/"
#define BACKUP_FOLDER "basebackups_005/"
#define SENTINEL_SUFFIX "_backup_stop_sentinel.json"
/* No key in here may hold 24 upper-case hex digits in a row, or WAL-G's `delete` takes it for old WAL. */
#define OWN_FOLDER "wal-c/"

/* Old WAL-G sentinels list every file. */
#define SENTINEL_LIMIT (256 * MIB)

typedef struct {
    store_config store;
    engine_config engine;
    unsigned compression_level;
} archive_config;

/* Zeros stand for what an archive that only WAL-G has written does not reveal. */
typedef struct {
    uint64_t system_id;
    uint32_t segment_size;
} cluster_identity;

typedef struct {
    store *store;
    engine *engine;
    int compression_level;

    pthread_mutex_t lock; /* guards what was last learned of the owner, below */
    cluster_identity owner;
    bool exists, claimed;
    double owner_fresh_until;
} archive;

/* Makes no request and starts no thread. `config` must outlive the archive. */
MUST_USE err *archive_open(const archive_config *config, archive **out);
void archive_close(archive *a);

/* Proves that there is an archive, so that a mistyped path is not mistaken for an empty one. */
MUST_USE err *archive_owner(archive *a, cluster_identity *owner);
/* Records the cluster as the owner unless the archive has one. Another owner is ERR_INVALID. */
MUST_USE err *archive_claim(archive *a, cluster_identity cluster);
/* ERR_INVALID unless the cluster can be the owner. */
MUST_USE err *archive_check_owner(const archive *a, cluster_identity owner, cluster_identity cluster);
