/*
 * What an archive has recorded of one peer: of a mirror or, in a mirror, of the first archive.
 *
 * Catching up and expiring would undo each other without it. So an archive expires only what is settled, and
 * gets back nothing that it has had. The record serves while the peer cannot be asked, and after a deletion.
 */
#pragma once

#include "archive/archive.h"
#include "postgres/wal_ranges.h"

typedef struct {
    wal_ranges wal;  /* in which neither needs anything of the other */
    strings backups; /* its own that the peer does not need */
    strings had;     /* the backups that it has or has had, and that the peer may have */
} settled_record;

/* `peer` is a mirror's name. An absent or damaged record is empty. Free `out` after a failure too. */
MUST_USE err *settled_record_get(archive *a, const char *peer, settled_record *out);
/* ERR_CORRUPT if it is damaged. Free `out` after a failure too. */
MUST_USE err *settled_record_decode(const json_t *record, settled_record *out);
MUST_USE err *settled_record_put(archive *a, const char *peer, const settled_record *record);
bool settled_records_equal(const settled_record *a, const settled_record *b);
void settled_record_free(settled_record *record);
#define AUTO_SETTLED __attribute__((cleanup(settled_record_free)))
