/* The header that opens a WAL segment, and the ones on its other pages. */
#pragma once

#include "postgres/lsn.h"

#define WAL_PAGE_HEADER_SIZE 24
#define SEGMENT_HEADER_SIZE 40
/* Only a server built with --with-wal-blocksize has another. */
#define USUAL_WAL_PAGE_SIZE (8 * KIB)
#define LARGEST_WAL_PAGE_SIZE (64 * KIB)

enum { WAL_PAGE_CONTINUES = 1, WAL_PAGE_LONG_HEADER = 2 }; /* the other flags depend on the version */

typedef struct {
    uint16_t magic;
    uint16_t flags;
    timeline_id timeline;
    lsn address;
    uint32_t continued_length; /* what is left of a record begun on an earlier page */
} wal_page_header;

typedef struct {
    wal_page_header page;
    uint64_t system_id;
    uint32_t segment_size;
    uint32_t page_size;
} segment_header;

wal_page_header wal_page_header_parse(const uint8_t *page);
/* ERR_CORRUPT unless the bytes open a segment. */
MUST_USE err *segment_header_parse(const uint8_t *bytes, size_t length, segment_header *out);
/* ERR_CORRUPT unless it is the header of the segment with this name. */
MUST_USE err *segment_header_check(const segment_header *header, const wal_name *name);
/* Reads the header of an open file, and checks it and the file's size against the name. */
MUST_USE err *segment_file_check(int fd, const char *path, const wal_name *name, segment_header *out);
