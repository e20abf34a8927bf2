/*
 * Reads WAL records from a stream of consecutive segments, checking every page header, back pointer and CRC.
 * The stream may start at any segment; the rest of a record begun before it is skipped. Memory does not grow
 * with the size of segments or records.
 */
#pragma once

#include "base/buf.h"
#include "postgres/segment.h"

#define WAL_RECORD_HEADER_SIZE 24
#define WAL_RECORD_CRC_OFFSET 20

typedef struct {
    uint16_t magic; /* of its page, which tells the server's version */
    lsn previous;   /* the start of the record before it */
    lsn start;
    lsn end; /* where the next record can start */
    uint32_t xid;
    uint8_t info;
    uint8_t resource_manager;
    uint32_t body_length; /* everything after the 24-byte header */
    const uint8_t *body;  /* valid during the visit */
    size_t body_kept;     /* how much of the body's start `body` holds */
} wal_record;

typedef struct {
    err *(*visit)(void *context, const wal_record *record);
    void *context;
    size_t keep; /* bytes of a body that are kept at least, where it has that many */
} wal_visitor;

typedef struct {
    /* The bytes before this were sound. It may lie inside a record that the next segment finishes. */
    lsn sound_until;
    /* Why the records stop before the end of a segment with no switch record; NULL while they do not. */
    const char *stopped;
} wal_extent;

typedef struct wal_reader wal_reader;

/* `visitor` may be NULL. */
wal_reader *wal_reader_new(const wal_visitor *visitor);
/* Fails only with the visitor's errors, or if the stream does not start with a segment header. */
sink wal_reader_sink(wal_reader *r);
/* Lets the stream start at any page, rather than at a segment header. `like` is that of a segment near it. */
void wal_reader_start_at(wal_reader *r, const segment_header *like, lsn page);
/* Whether the stream so far ends inside a record that it also holds the start of. */
bool wal_reader_is_within_record(const wal_reader *r);
wal_extent wal_reader_extent(const wal_reader *r);
/* Accepts NULL. */
void wal_reader_free(wal_reader *r);

static inline void wal_reader_free_variable(wal_reader **r)
{
    wal_reader_free(*r);
}
#define AUTO_WAL_READER __attribute__((cleanup(wal_reader_free_variable)))
