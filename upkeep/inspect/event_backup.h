/* Serves the reader of events from a backup of any kind. */
#pragma once

#include "backup/chain/lookup.h"
#include "backup/format/relation_names.h"
#include "upkeep/inspect/event_tars.h"
#include "wal/read/catalog_source.h"

typedef struct {
    catalog_source source;
    /*
     * Damage to the backup only costs names, and is a warning. Any other failure to read it is kept here, for
     * the owner to take.
     */
    err *failure;

    const catalog *backups;
    const backup_info *backup;
    chain members;
    chain_outline outline; /* if the lookup needs it */
    chain_lookup *lookup;
    gathered_files gathered; /* if there is no `lookup` */
    relation_names names;
    bool has_warned;
} event_backup;

/*
 * `backup` may be NULL. `is_followed` says that all the WAL since its start will be read. `*out` must not
 * move. Free it after a failure too.
 */
MUST_USE err *event_backup_open(const catalog *backups, const backup_info *backup, bool is_followed,
                                event_backup *out);
void event_backup_free(event_backup *b);
#define AUTO_EVENT_BACKUP __attribute__((cleanup(event_backup_free)))
