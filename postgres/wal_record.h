/* What is inside a WAL record. Each function returns false if the record is of another kind, or too short. */
#pragma once

#include "base/clock.h"
#include "base/wire.h"
#include "postgres/limits.h"
#include "postgres/wal_reader.h"

/* A visitor that keeps this much sees all of any record but a commit with huge lists. */
#define WAL_RECORD_KEEP (16 * MIB)

/* A relation's files. */
typedef struct {
    uint32_t tablespace, database, node;
} relation_id;

/* Enough to see which blocks a record refers to, and all of one that creates or truncates. */
#define WAL_RECORD_KEEP_BLOCKS KIB
#define WAL_RECORD_MAX_BLOCKS 33

typedef struct {
    relation_id relation;
    uint32_t fork, block;
} block_reference;
/* Takes records of any kind. False if the layout is unknown; `out` needs room for WAL_RECORD_MAX_BLOCKS. */
bool wal_record_blocks(const wal_record *record, block_reference *out, size_t *count);

typedef enum { IMAGE_PLAIN, IMAGE_PGLZ, IMAGE_LZ4, IMAGE_ZSTD } image_compression;

/* What a record holds for one block. The wires point into the record's body, and are empty if unused. */
typedef struct {
    block_reference at;
    uint8_t id;       /* whose meaning the kind of record gives */
    bool starts_anew; /* the page is empty before this record */
    wire data;
    wire image; /* of the page after the change, without its hole */
    image_compression compression;
    size_t hole_offset, hole_length;
} block_contents;

typedef struct {
    block_contents blocks[WAL_RECORD_MAX_BLOCKS];
    size_t count;
    wire main;
} record_contents;
/* Takes records of any kind. False if the layout is unknown, or if the body was not kept whole. */
bool wal_record_contents(const wal_record *record, record_contents *out);

/* The major version of the server that wrote it. */
int wal_record_server_version(const wal_record *record);

/* Where replay goes on after the record: the next segment, if it is a switch. */
lsn wal_record_next(const wal_record *record, uint32_t segment_size);

typedef struct {
    bool committed;
    uint32_t xid; /* for a prepared transaction, the one that was prepared */
    instant time;
    uint32_t database;    /* 0 unless the record names it, as a commit after DDL does */
    wire subtransactions; /* 32-bit xids */
    wire dropped;         /* relation_ids */
} transaction_end;
bool wal_record_transaction_end(const wal_record *record, transaction_end *out);
/* Takes the next of `dropped`, which must not be empty. */
relation_id wal_record_next_dropped(wire *dropped);

/* `name` needs room for RESTORE_POINT_NAME_SIZE bytes. */
#define RESTORE_POINT_NAME_SIZE 64
bool wal_record_restore_point(const wal_record *record, instant *time, char *name);
/* The time in any record that has one. A checkpoint's is in whole seconds, and is that of its start. */
bool wal_record_time(const wal_record *record, instant *time);

/* No xid from `next` on has been assigned before this record, and all before `oldest` have ended. */
bool wal_record_running_transactions(const wal_record *record, uint32_t *next, uint32_t *oldest);
/* Compares modulo 2^32, as the server does. */
static inline bool xid_precedes(uint32_t a, uint32_t b)
{
    return (int32_t)(a - b) < 0;
}

typedef enum { ROW_INSERT, ROW_DELETE, ROW_UPDATE, ROW_OVERWRITE } row_change;
/* ROW_OVERWRITE changes a catalog row in place, whether or not its transaction commits. */
bool wal_record_row_change(const wal_record *record, row_change *change, relation_id *relation);
bool wal_record_creates_relation(const wal_record *record, relation_id *relation);
bool wal_record_creates_main_fork(const wal_record *record, relation_id *relation);
/* `blocks` is the main fork's new length. */
bool wal_record_truncates(const wal_record *record, relation_id *relation, uint32_t *blocks);
/* Also when a database moves to another tablespace. */
bool wal_record_creates_database(const wal_record *record, uint32_t *database);
/* The same, for a copy that the WAL does not hold: replay takes the files of the template. */
bool wal_record_copies_database(const wal_record *record, uint32_t *database, uint32_t *template);
/* A new pg_filenode.map, as `map`. The shared catalogs' is that of database 0. */
bool wal_record_maps_catalogs(const wal_record *record, uint32_t *database, wire *map);
/* Replaying this removes the database's files, before its transaction commits. */
bool wal_record_drops_database(const wal_record *record, uint32_t *database);

/* `location` points into the record's body, and ends with a NUL. */
bool wal_record_creates_tablespace(const wal_record *record, uint32_t *oid, const char **location);
/* Enough for the two kinds of record below. */
#define WAL_RECORD_KEEP_PARAMETERS 64
/* From here on, some changes to relations leave no trace in the WAL. */
bool wal_record_turns_minimal(const wal_record *record);
/* A reader that sets `*first`, while that is 0, to the start of such a record. */
wal_reader *wal_reader_new_finding_minimal(lsn *first);
bool wal_record_changes_limits(const wal_record *record, server_limits *limits);
