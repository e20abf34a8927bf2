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

/* Where replay goes on after the record: the next segment, if it is a switch. */
lsn wal_record_next(const wal_record *record, uint32_t segment_size);

typedef struct {
    bool committed;
    uint32_t xid; /* for a prepared transaction, the one that was prepared */
    instant time;
    wire subtransactions; /* 32-bit xids */
    wire dropped;         /* relation_ids */
} transaction_end;
bool wal_record_transaction_end(const wal_record *record, transaction_end *out);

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
