/* Waiting for the filler, and starting it. */
#pragma once

#include "fillmap/file.h"

/* The map of the server's directory, joined by the postmaster. */
extern fill_map directory_map;

/* The other unfinished files are the transaction logs, whose folders are pg_xact and the like. */
bool is_relation(size_t file);

/*
 * Returns once no page from `first` up to `end` is missing. It waits out an outage of the store, and gives
 * EIO for a page that will never come, or ECANCELED if the statement is cancelled or the server stops.
 */
MUST_USE int await_pages(size_t file, uint64_t first, uint64_t end);
/* Asks for those pages without waiting. */
void expect_pages(size_t file, uint64_t first, uint64_t end);
/* Starts a filler unless one is running. Cheap enough for every commit. */
void ensure_filler(void);
