/* Positions in the WAL, and the names of the files that hold them. */
#pragma once

#include "base/units.h"

typedef uint64_t lsn;
typedef uint32_t timeline_id;

#define LSN_NEVER UINT64_MAX
#define SEGMENT_NAME_LENGTH 24
#define USUAL_SEGMENT_SIZE (16 * MIB)

label format_lsn(lsn position);
/* "16/B374D848", in either case. */
MUST_USE err *parse_lsn(const char *text, lsn *out);

/* For qsort and bsearch. They also compare structs that start with such a member. */
int lsn_compare(const void *a, const void *b);
int timeline_id_compare(const void *a, const void *b);

/* A power of two from 1 MiB to 1 GiB. */
bool segment_size_is_valid(uint64_t size);

typedef enum { WAL_SEGMENT, WAL_PARTIAL, WAL_BACKUP_HISTORY, WAL_TIMELINE_HISTORY } wal_file_kind;

/* What a name says without knowing the segment size. A timeline history has a timeline only. */
typedef struct {
    wal_file_kind kind;
    timeline_id timeline;
    uint32_t high; /* the upper half of the segment's LSN */
    uint32_t low;  /* the segment's place within those 4 GiB */
} wal_name;

/* False unless it is a name that PostgreSQL archives. */
bool wal_name_parse(const char *text, wal_name *out);

/* Whether the file is a segment, whole or partial. The other kinds are text. */
static inline bool wal_name_holds_records(const wal_name *name)
{
    return name->kind == WAL_SEGMENT || name->kind == WAL_PARTIAL;
}

/* The LSN of the segment's first byte; LSN_NEVER if no segment of this size has the name. */
lsn wal_name_start(const wal_name *name, uint32_t segment_size);

label segment_name(timeline_id timeline, lsn within, uint32_t segment_size);
label history_name(timeline_id timeline);

static inline lsn segment_start(lsn within, uint32_t segment_size)
{
    return within - within % segment_size;
}
