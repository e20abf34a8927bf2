/* An archive: a store in WAL-G's layout that belongs to one cluster. Any number of threads may share one. */
#pragma once

#include "archive/branch.h"
#include "archive/policy_entries.h"
#include "storage/engine.h"
#include "storage/envelope.h"

#define WAL_FOLDER "wal_005/"
#define BACKUP_FOLDER "basebackups_005/"
#define BACKUP_NAME_PREFIX "base_"
#define SENTINEL_SUFFIX "_backup_stop_sentinel.json"
/* No key in here may hold 24 upper-case hex digits in a row, or WAL-G's `delete` takes it for old WAL. */
#define OWN_FOLDER "wal-c/"
#define TAIL_FOLDER OWN_FOLDER "tails/"

/* Old WAL-G sentinels list every file. */
#define SENTINEL_LIMIT (256 * MIB)
/* Up to WAL-G v1.1 a sentinel lists every file, under these names. */
#define SENTINEL_LISTS ((const char *const[]){"Files", "TarFileSets", NULL})

/* The 24 digits in a backup's name; empty if it has none. */
label backup_name_segment(const char *name);

typedef struct archive_config archive_config;

/* Reads a mirror's settings file. `*loaded` holds the strings of `out`, and is to be freed after a failure
 * too. */
typedef struct {
    err *(*read)(const char *file, const archive_config *first, archive_config *out, void **loaded);
    void (*free)(void *loaded);
} mirror_file_reader;

/* One of WAL-G's failover storages. */
typedef struct {
    const char *name;
    const archive_config *config;
} failover_storage;

/* What archive/mirrors.h needs. The mirrors themselves are an entry of the policy. */
typedef struct {
    const mirror_file_reader *reader;
    const char *runtime_directory; /* for archive/outages.h; NULL is /tmp */
    const failover_storage *failover;
    size_t failover_count;
    const char *failover_text; /* the setting that describes them */
    const char *without;       /* the names of the archives that need not answer (archive/united.h) */
    double read_patience;      /* seconds after which a failing read goes on from another archive */
    bool is_alone;             /* it is opened without its mirrors and failover storages */
} mirror_settings;

struct archive_config {
    store_config store;
    engine_config engine;
    const char *compression; /* a codec's name; NULL is zstd */
    unsigned compression_level;
    const char *likely_compression; /* the codec that readers try first; NULL is `compression` */
    host_policy policy;
    keyring_config encryption;
    const char *branch;       /* NULL or empty for the main archive */
    const char *wal_metadata; /* see wal/objects/wal_metadata.h; may be NULL */
    mirror_settings mirrors;
};

/* In an archive that only WAL-G has written, a member that cannot be learned is 0. */
typedef struct {
    uint64_t system_id;
    uint32_t segment_size;
} cluster_identity;

/*
 * How long what was read about the owner is trusted. A resident worker must notice an archive that was
 * emptied and given to another cluster.
 */
#define OWNER_FRESH_SECONDS 30

typedef struct archive archive;

/* Makes no request and starts no thread. `config` must outlive the archive. */
MUST_USE err *archive_open(const archive_config *config, archive **out);
/*
 * The same on an engine that must outlive it, in place of the one that `config` describes. The archives on
 * one engine share its threads and its memory, so never feed an upload from a download on the same engine:
 * the ranges that downloads read ahead can hold all the memory that the uploads wait for.
 */
MUST_USE err *archive_open_on(engine *shared, const archive_config *config, archive **out);
/* Makes no request. `main` must outlive it. */
archive *archive_open_branch(archive *main, const char *name);
void archive_close(archive *a);

store *archive_store(const archive *a);
/* Its URL or path, for messages. */
const char *archive_location(const archive *a);
/* The path of an archive that is a directory on this host; NULL for any other. */
const char *archive_directory(const archive *a);
/* Whether the main archive is a directory inside this one, with which it would be overwritten or lost. */
bool archive_lies_in(const archive *a, const char *directory);
engine *archive_engine(const archive *a);
const keyring *archive_keys(const archive *a);
/* The archive itself, unless it is a branch. */
archive *archive_main(const archive *a);
/* What the main archive was opened with. */
const archive_config *archive_settings(const archive *a);

/* NULL for the main archive. */
const char *archive_branch_name(const archive *a);
/* These two are known once `archive_load_branch` has succeeded. The main archive has zeros and NULL. */
const branch_record *archive_branch(const archive *a);
archive *archive_parent(const archive *a);

/* How the backup that is being written is compressed and encrypted. For WAL, use `archive_form_now`. */
envelope archive_form(const archive *a);
/* Sets `archive_form` from the policy in force, so that it stays the same for the whole of a backup. */
void archive_begin_backup(archive *a);
/* For the objects that only wal-c reads. */
envelope archive_own_form(const archive *a);
/* For reading an object that may have any codec. */
envelope archive_form_in(const archive *a, codec c);
/* The codec of the WAL file that was read last, which the next one probably shares. */
codec archive_likely_codec(const archive *a);

/*
 * Streams an object's content, which is verified only once this has succeeded. Every error names the object,
 * those of `out` too. The store's ERR_NOT_FOUND comes only before the first byte.
 */
MUST_USE err *archive_read(archive *a, const char *key, envelope form, sink out);

/* Proves that there is an archive, so that a mistyped path is not mistaken for an empty one. */
MUST_USE err *archive_owner(archive *a, cluster_identity *owner);
/*
 * Whether it has a marker or a backup. WAL alone does not count, since a worker may have sent it just after
 * the archive was wiped.
 */
MUST_USE err *archive_is_established(archive *a, bool *is_established);
/* The error for a server that has written to this archive before, and now finds it not established. */
MUST_USE err *archive_vanished(const archive *a);
/*
 * Records the cluster as the owner unless the archive has one. Another owner is ERR_INVALID. A new encryption
 * key is recorded too, but not one that the archive used earlier, since the caller may have old settings.
 */
MUST_USE err *archive_claim(archive *a, cluster_identity cluster);
/* The same for a command that has just read its settings, and so may go back to an earlier key. */
MUST_USE err *archive_claim_afresh(archive *a, cluster_identity cluster);
/* ERR_KEY unless the key that the archive is written with, if any, is at hand. Claiming checks this too. */
MUST_USE err *archive_check_key(archive *a);
/* Gives `a` the owner that `original` has recorded, before the original's objects are copied into it. */
MUST_USE err *archive_claim_as_copy(archive *a, archive *original);
/* ERR_INVALID unless the cluster can be the owner. */
MUST_USE err *archive_check_owner(const archive *a, cluster_identity owner, cluster_identity cluster);

/* Fails if it is a branch that does not exist. `archive_owner` and `archive_claim` do this too. */
MUST_USE err *archive_load_branch(archive *a);
/* Whether it is a loaded branch that leaves this timeline to its parent. */
bool archive_inherits(const archive *a, timeline_id timeline);

typedef struct {
    archive *holder;  /* NULL if the file is not in the branch's history */
    lsn usable_until; /* what follows in the file was written by a parent after the fork */
} wal_route;

/* Where a WAL file is kept: in `a` or, for a branch, in an ancestor. */
MUST_USE err *archive_route(archive *a, const wal_name *name, wal_route *out);
