/* A backup's hot list: the ranges of pages that its source had in use. It only orders a fill. */
#pragma once

#include "backup/format/sentinel.h"

/* A range starts at a multiple of this, and is no longer. */
#define HOT_RANGE_PAGES 128
#define MOST_HOT_RANGES 65536

typedef struct {
    char *path;
    uint32_t first_page, pages;
} hot_range;
typedef VEC(hot_range) hot_ranges;

void hot_list_encode(index_seal root, const hot_ranges *ranges, buf *out);
/* These two append to `out`. Free it after a failure too. */
MUST_USE err *hot_list_decode(const buf *bytes, index_seal root, hot_ranges *out);
/* Adds nothing if the backup has no hot list. */
MUST_USE err *hot_list_load(const backup_info *backup, hot_ranges *out);
void hot_ranges_free(hot_ranges *ranges);
#define AUTO_HOT_RANGES __attribute__((cleanup(hot_ranges_free)))
