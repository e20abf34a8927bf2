/*
 * Reads one backup as WAL-G does: by its list of files, and each part from its start. This serves WAL-G's
 * and WAL-E's backups, and ours in a codec without frames.
 *
 * Unlike WAL-G, it fails if a listed part or a wanted file is missing. It also leaves out files that would
 * mislead the restored server. In a chain, the newest member is the target, and each member tells its parent
 * which files it needs.
 */
#pragma once

#include "backup/tar_stream/listing.h"
#include "backup/tar_stream/part_reader.h"
#include "postgres/control.h"

typedef struct {
    const chain_member *member;
    backup_contents contents;
    VEC(stored_part) parts; /* largest first, unless they are WAL-E's */
    uint64_t stored_size;
    /* Whether its directories, label and pg_control count; then all its files are wanted too. */
    bool is_target;
    const backup_index *cluster; /* says where tablespaces are; may be NULL */
    uint64_t key_id;             /* once its pg_control has been read */
    atomic_bool has_label, has_control;
    /* The set of entries met in tablespaces inside the data directory; NULL if it has no such tablespace. */
    json_t *inner_entries;

    /* Of a backup of WAL-E's, whose parts are in the order of their numbers. */
    bool is_of_wal_e;
    _Atomic uint64_t file_bytes;
    uint64_t last_part_bytes, last_part_entries;
} tar_backup;

/* Reads the lists. Free `out` after a failure too. */
MUST_USE err *tar_backup_open(const chain_member *member, tar_backup *out);
/* ERR_CORRUPT if its parts are smaller than its sentinel says. */
MUST_USE err *tar_backup_check_size(const tar_backup *tars);
void tar_backup_make_target(tar_backup *tars);
/* Makes `parent` want what `child` needs of it. */
MUST_USE err *tar_backup_pass_wants(const tar_backup *child, tar_backup *parent);
MUST_USE err *tar_backup_read_control(tar_backup *tars, control *out);
/* Reads the parts in parallel, once. `bar` may be NULL. */
MUST_USE err *tar_backup_read(tar_backup *tars, const file_visitor *visitor, progress *bar);
void tar_backup_free(tar_backup *tars);
#define AUTO_TAR_BACKUP __attribute__((cleanup(tar_backup_free)))
