/*
 * The relations that some WAL names. Replay takes their pages from the WAL's own images, but reads their free
 * space and visibility maps, one page after another. Whoever fetches pages on demand can get those first.
 */
#pragma once

#include "base/mem.h"
#include "postgres/wal_record.h"

typedef struct {
    relation_id relation;
    uint32_t lowest_block, highest_block; /* of its main fork */
} named_relation;
/* Sorted by database, tablespace and node, each once. Free it with VEC_FREE. */
typedef VEC(named_relation) named_relations;

/* The record must have been read with WAL_RECORD_KEEP_BLOCKS or more. */
void named_relations_note(named_relations *list, const wal_record *record);
void named_relations_add_all(named_relations *list, const named_relations *more);
