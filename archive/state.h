/* What an opened archive holds. Only this folder may look inside. */
#pragma once

#include "archive/archive.h"

/* The ids of the keys that an archive was written with before its present one, newest first. 0 is no key. */
typedef struct {
    uint64_t ids[16];
    size_t count;
} earlier_keys;

struct archive {
    const archive_config *config; /* of the main archive only */
    store *store;
    engine *engine;
    bool owns_engine;
    envelope form;                   /* of the backup being written; WAL goes by `archive_form_now` */
    keyring keys;                    /* the main archive's, which `form` points to */
    _Atomic codec likely_codec;      /* of the next WAL file to be read */
    _Atomic double sole_codec_until; /* until then, writers skip `wal_object_check_other_codecs` */
    _Atomic codec sole_codec;        /* as long as they write this codec */
    struct archive *main;            /* itself, unless it is a branch */

    /* Of a branch. The record and the parent are there once `archive_load_branch` has succeeded. */
    char *branch_name;
    branch_record branch;
    struct archive *parent;
    unsigned depth;
    bool owns_main;

    /* What the main archive last learned of its policy. */
    struct {
        pthread_mutex_t lock;
        json_t *record; /* NULL if there is none */
        double known_until;
    } policy;

    /* See archive/mirrors.c. */
    struct {
        pthread_mutex_t lock; /* guards `met` */
        VEC(struct mirror *) met;
        struct mirror *opened_as;     /* NULL unless it is another archive's mirror */
        archive_config *own_config;   /* see `archive_open_apart` */
        _Atomic uint64_t noted_after; /* one more than the version of the policy whose list is in the note */
        _Atomic double has_record_until;
        _Atomic instant since;
    } mirrors;

    /* See `wal_object_keep`. */
    label kept_name;
    int kept_fd;

    pthread_mutex_t lock; /* guards what was last learned of the owner, below */
    cluster_identity owner;
    bool exists;      /* it has a marker, a backup or WAL */
    bool claimed;     /* it has a marker */
    bool was_claimed; /* by this process, at any time */
    bool has_backups; /* known only if it is not claimed */
    uint64_t key_id;  /* of the key that the archive is written with; 0 if none or unknown */
    earlier_keys earlier;
    bool warned_of_key;
    err *lacks_key; /* why the WAL of an archive that is not claimed yet cannot be read; NULL if it can */
    double owner_fresh_until;
};
