/* Reads archived WAL the way recovery along one ancestry would see it. */
#pragma once

#include "postgres/wal_record.h"
#include "wal/timeline/timelines.h"

typedef struct {
    archive *archive;
    const timeline_tree *tree;
    const history *history;
} wal_path;

/* Streams a segment from its source, with zeros in place of whatever lies past `usable_until`. */
MUST_USE err *replay_segment(archive *a, segment_source source, lsn start, uint32_t segment_size, sink out);

/*
 * Visits the records that start from the segment of `from` up to `until`, reading on to finish the last one
 * if the WAL is there. A visitor that has seen enough returns `replay_enough()`.
 */
MUST_USE err *replay_records(const wal_path *path, lsn from, lsn until, const wal_visitor *visitor);
MUST_USE err *replay_enough(void);

typedef struct {
    lsn last_record; /* its start; 0 if there is none */
    lsn end;         /* where replay would go on */
    lsn last_commit; /* 0 if there is none from `searched_from` on */
    instant commit_time;
    instant latest_time; /* of any record that has one */
    lsn searched_from;
} wal_ending;

/* Looks back from `until` for the last commit, through a few segments at most. */
MUST_USE err *replay_ending(const wal_path *path, lsn until, wal_ending *out);
/* The time up to which the WAL before `until` provably holds every commit; 0 if it proves nothing. */
MUST_USE err *replay_complete_until(const wal_path *path, lsn until, const wal_ending *ending, instant *out);
/* The first time that a record from `from` on gives, within a few segments; 0 if none does. */
MUST_USE err *replay_first_time(const wal_path *path, lsn from, instant *out);
