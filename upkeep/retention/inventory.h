/* All that a decision to remove something depends on: what the archive holds, and who is using it. */
#pragma once

#include "archive/fill_hold.h"
#include "archive/lease.h"
#include "backup/catalog/lineage.h"
#include "upkeep/mirror/owed.h"
#include "wal/objects/expired.h"
#include "wal/writer/succession.h"

/* The objects under one backup's name, whether or not the backup is complete. */
typedef struct {
    char *name;
    strings keys;
    uint64_t bytes, part_bytes;
    instant last_write;
    instant last_content_write; /* of its parts and index */
    bool has_index, has_index_root;
} backup_folder;

typedef enum { MARK_UNKNOWN, MARK_NONE, MARK_PERMANENT } permanence_mark;

typedef struct stored_backup {
    const backup_info *info;
    struct stored_backup *parent;
    const backup_folder *folder; /* NULL if it has no objects here */
    bool inherited;              /* a branch's parent holds it, and decides on it */
    bool unreadable;             /* its sentinel is damaged, so `info` has only what the name says */
    const char *flaw;            /* why it cannot be restored; NULL if it can */
    bool is_unlisted;            /* its sentinel has gone since the model was loaded */
    bool failed_reading;         /* this run has met damage in reading it back */
    bool lacks_key;              /* this run has tried to read it back, and lacks the key */
    instant started, finished; /* never before those of a backup that precedes it in the WAL; 0 if unknown */
    bool is_snapshot; /* StackGres's entry for a snapshot of a volume: its files lie outside the archive */
    permanence_mark mark;
    json_t *metadata; /* NULL if there is none */
} stored_backup;

/* An object that is of use only with the segment at `position`, or is that segment. */
typedef struct {
    char *key;
    uint64_t size;
    timeline_id timeline;
    lsn position;
    instant modified;
    bool holds_records;
} stored_wal;

typedef struct {
    lineage model;
    err *wal_problem; /* why the WAL cannot be made sense of, if so; the model then has none */
    succession succession;
    timeline_ids kept_timelines; /* these must stay recoverable */
    wal_ranges sound_wal;        /* what this run has read back */
    strings unreadable;          /* the backups whose sentinels are damaged */
    VEC(backup_folder) folders;  /* by name */
    VEC(stored_backup) backups;  /* oldest first */
    VEC(stored_wal) wal;
    expiry_record expired;

    leased_jobs jobs; /* with the backups completed since `model` was loaded, as if they still ran */
    branch_records branches;
    fill_holds holds;
    peer_records peers; /* of its mirrors, or of the archive whose mirror it is */
} inventory;

/* Free `out` after a failure too. */
MUST_USE err *inventory_load(archive *a, inventory *out);
/* Reads again who is using the archive: adds to `jobs`, and replaces `branches` and `holds`. */
MUST_USE err *inventory_refresh_users(inventory *stock);
MUST_USE err *inventory_read_mark(stored_backup *backup);
void inventory_free(inventory *stock);

bool inventory_keeps_timeline(const inventory *stock, timeline_id id);
/* NULL if there is none. */
stored_backup *inventory_backup(const inventory *stock, const char *name);
const backup_folder *inventory_folder(const inventory *stock, const char *name);
/* The start of the segment in a backup's name; LSN_NEVER if it has none. */
lsn inventory_name_start(const inventory *stock, const char *name);
