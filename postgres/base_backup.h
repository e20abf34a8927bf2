/* The BASE_BACKUP command: a tar stream for each tablespace and, last, one for the data directory. */
#pragma once

#include "base/mem.h"
#include "postgres/backup_mode.h"
#include "postgres/replication.h"

typedef struct {
    uint32_t oid;   /* 0 for the data directory */
    char *location; /* relative for an in-place tablespace */
} base_backup_part;

typedef struct {
    replication *walsender;
    backup_mode *mode;
    VEC(base_backup_part) parts;
    uint64_t size;          /* the server's estimate */
    uint64_t damaged_pages; /* as the server counted them, once the stream is over */
    size_t begun;           /* how many of the parts */
    bool copying, over;
    PQnoticeReceiver usual_receiver;
} base_backup;

/*
 * Returns once the checkpoint is done, with the start's position in `mode`, which gains the finish at the
 * end. `out` must not move. Free it after a failure too.
 */
MUST_USE err *base_backup_start(replication *walsender, bool fast, backup_mode *mode, base_backup *out);
/*
 * The next bytes, valid until the next call, which belong to the last part begun. None come as a part begins
 * and once the stream is over. Before 15 a tar lacks its closing blocks.
 */
MUST_USE err *base_backup_read(base_backup *b, const uint8_t **data, size_t *length);
/* Accepts one that is all zeros. */
void base_backup_free(base_backup *b);
