/*
 * Proving that a part which an interrupted backup stored holds what the running one would store. Every page
 * is read again, so the proof rests on nothing that happened in between.
 */
#pragma once

#include "backup/push/changes.h"
#include "base/progress.h"

typedef struct {
    const engine *engine;
    source *files;              /* sorted by path */
    const change_list *changes; /* NULL for a full backup */
    const page_checker *checker;
    uint64_t seed;
    progress *bar;
} part_matcher;

typedef struct {
    source_entry *first;
    size_t count;
} entry_run;

/* Finds the entries, none of them resumed yet, that the part can stand for. There are none if it differs. */
MUST_USE err *part_match(const part_matcher *m, const part_index *stored, entry_run *out);
