/*
 * Works out which ranges of a cluster's pages are hot, from what a backup learns at no extra cost.
 *
 * A page in shared buffers counts most, then one that has changed since the parent, then one that was in the
 * page cache. A cache that holds nearly everything says nothing. The table has a fixed size, and forgets its
 * coolest ranges when it is full, so a file is known in it only by the hash of its path.
 */
#pragma once

#include "backup/format/hot_list.h"

typedef struct heat_table heat_table;

typedef enum { HEAT_BUFFERED, HEAT_CHANGED, HEAT_CACHED, HEAT_KINDS } heat_kind;

heat_table *heat_table_new(void);
/*
 * Counts `pages` more in the range that holds `page`. `path` is a relation's file. Any thread may make this
 * call and the next.
 */
void heat_add(heat_table *t, heat_kind kind, const char *path, uint64_t page, unsigned pages);
/* Of `length` bytes that were about to be read, `cached` were in the page cache. */
void heat_see_cache(heat_table *t, const char *path, uint64_t offset, size_t length, size_t cached);

/* After the last count, call this for each of the backup's files. The ranges of any other are left out. */
void heat_name_file(heat_table *t, const char *path, uint64_t size);
/* The hottest come first. */
void heat_take_ranges(heat_table *t, hot_ranges *out);
void heat_table_free(heat_table *t);
