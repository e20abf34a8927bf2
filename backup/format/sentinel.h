/* A backup's description, as WAL-G's sentinel and metadata.json hold it. */
#pragma once

#include "backup/format/index.h"
#include "base/json.h"
#include "postgres/lsn.h"

/* Of a backup's list of files, start-up pack and hot list. An object that it lacks has a seal of zeros. */
typedef struct {
    index_seal list, pack, hot;
    unsigned pack_base; /* how many members back in the chain the pack's base is; 0 if it has none */
} outline_seals;

typedef struct {
    archive *home; /* that holds it; set by the catalog */
    char *name;
    lsn start, finish;
    timeline_id timeline, finish_timeline;
    instant start_time, finish_time;
    uint64_t system_id;
    int server_version;
    char *host, *data_directory;
    uint64_t size;      /* once restored */
    uint64_t held_size; /* what its own parts hold, before compression */
    uint64_t stored_size;
    bool permanent;
    json_t *user_data; /* NULL if it has none */

    /* Of an incremental; NULL and 0 for a full backup. Its chain lies in one archive. */
    char *parent, *full;
    lsn parent_start;
    unsigned depth; /* the incrementals in its chain, itself included */

    bool is_foreign; /* WAL-G or WAL-E wrote it */
    bool has_index;  /* a foreign one can be adopted; without it, the rest is unset */
    index_seal index;
    outline_seals outline;
    bool from_standby; /* true where it is unknown */
    bool unarchived;   /* it brought its own WAL, from a server that does not archive */
    bool unsorted;     /* its files' order or spelling, as in a BASE_BACKUP stream, rules out incrementals */
    uint64_t damaged_pages;

    /* From the archive's findings; set when a whole catalog is loaded. */
    char *damage;                     /* what is wrong with its own objects; NULL if nothing is known to be */
    instant read_back, wal_read_back; /* when they, and its WAL, last read back sound; 0 if never */
} backup_info;

/* The time up to which the backup and its own WAL are known to hold every commit; 0 if unknown. */
static inline instant backup_complete_until(const backup_info *backup)
{
    return backup->from_standby ? 0 : backup->start_time;
}

/* Tells it from other backups that had or will have its name. Findings store it, so it must never change. */
uint64_t backup_fingerprint(const backup_info *backup);
backup_info backup_info_copy(const backup_info *backup);
void backup_info_free(backup_info *backup);
#define AUTO_BACKUP_INFO __attribute__((cleanup(backup_info_free)))

/* Of a backup that starts in this segment. `parent` is NULL for a full one. The caller frees it. */
char *backup_name(label segment, const char *parent);

/* ERR_CORRUPT unless its start and finish can be those of a backup. */
MUST_USE err *backup_check_span(const backup_info *backup);

void sentinel_encode(const backup_info *backup, const index_items *tablespaces, buf *out);
/* Sets all but the name, which it needs. */
MUST_USE err *sentinel_decode(const buf *text, backup_info *backup);
void metadata_encode(const backup_info *backup, buf *out);
/* Fills in what a sentinel from before WAL-G v2 lacks. */
void metadata_decode(const json_t *metadata, backup_info *backup);

/* The content of ADOPTION_OBJECT, which gives a foreign backup an index. */
void adoption_encode(const backup_info *backup, buf *out);
/* Leaves the backup without an index if the object belongs to an earlier backup of the same name. */
MUST_USE err *adoption_decode(const buf *text, backup_info *backup);
