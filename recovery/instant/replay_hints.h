/* Asking the filler in advance for the pages that replay is going to read one after another. */
#pragma once

#include "fillmap/map.h"
#include "postgres/wal_record.h"

/* The free space and visibility maps' pages for this block of a relation. `folder` is its tablespace's. */
void hint_maps_of_block(fill_map *map, relation_id relation, const char *folder, uint32_t block);
