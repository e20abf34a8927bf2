/*
 * The other archives that get a backup while it is being taken.
 *
 * The backup is taken into one archive, its lead. A follower gets the bytes of each part as they are sent
 * there, so the database is read, compressed and encrypted once. When the lead has stored all its objects,
 * each follower copies the few small ones from it, and once that backup is complete checks its folder and its
 * WAL and writes its own sentinel, under its own lease.
 *
 * A follower never fails the backup. It has its own threads and memory, and one that fails is dropped, and
 * caught up later. So is one that cannot take the same bytes, because it has another key or lacks the parent.
 */
#pragma once

#include "archive/fan_out.h"
#include "backup/catalog/catalog.h"
#include "postgres/history.h"

/* All zeros is a backup to one archive. */
typedef struct {
    archive_set others;
    /* Gives each of the two the WAL that only the other has. */
    err *(*share_wal)(archive *lead, archive *other);
    /* Why an incremental on this backup could never reach the other, or NULL. The caller frees it. */
    char *(*object_to_parent)(archive *other, const backup_info *parent);
} backup_sharing;

typedef struct followers followers;

/*
 * Once the backup has its name. `parent` is NULL for a full one, and `h` gets its final ancestry before
 * `followers_end`. NULL if there is none, which all of these accept.
 */
followers *followers_begin(archive *lead, const backup_sharing *sharing, backup_info *backup,
                           const backup_info *parent, const history *h, cluster_identity cluster);
/* May be called once all of the lead's folder is stored, so that they copy while the lead waits for its WAL.
 */
void followers_let_copy(followers *all);
/* `index` is the lead's, or NULL if the backup has failed. Returns how many have the backup. */
size_t followers_end(followers *all, const backup_index *index);

/* One part on its way to all followers. One thread feeds it. */
typedef struct shared_part shared_part;
shared_part *shared_part_new(followers *all, const char *key, uint64_t size_bound);
void shared_part_write(shared_part *p, const void *data, size_t length);
void shared_part_end(shared_part *p, bool is_whole);
