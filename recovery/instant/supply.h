/* What the filler's threads share: the chain, the directory, and the report of what stops them. */
#pragma once

#include "backup/chain/file_finder.h"
#include "backup/chain/page_choice.h"
#include "recovery/instant/directory.h"
#include "recovery/instant/source.h"

typedef struct {
    fill_directory *directory;
    const fill_source *source;
    archive *archive;
    size_t index_memory;

    pthread_mutex_t opening;
    opened_source opened; /* once `finder` is set */
    _Atomic(file_finder *) finder;

    pthread_mutex_t reporting;
    atomic_bool must_move; /* the chain has failed, and a new filler will take another copy of it */
    char *logged;          /* the last problem */
} supplier;

/* Opens the chain, unless that has been done. */
MUST_USE err *supplier_open(supplier *s);
void supplier_close(supplier *s);

/* Whether any chosen page of the frame is missing. */
bool supplier_lacks(const supplier *s, const page_choice *choice, size_t frame);
/* Checks the frame's chosen pages against the index, and writes those that are missing. */
MUST_USE err *supplier_write(supplier *s, const page_choice *choice, size_t frame, const uint8_t *bytes);

/*
 * Takes over `e`, and shows it to the server, `status` and the log. True if trying again cannot help, since
 * the backup or a local file is damaged or gone. A problem that can pass is shown until the next page has
 * been written.
 */
bool supplier_report(supplier *s, err *e);
/* Replaces the problem that the live state shows. NULL clears it. */
void fill_show_problem(fill_map *map, const err *e, bool is_permanent);
