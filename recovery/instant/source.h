/* The chain that an unfinished directory is filled from, as its state records it. */
#pragma once

#include "backup/chain/chain.h"

typedef struct {
    strings members;     /* the backups' names, newest first */
    uint64_t index_hash; /* of the newest, which tells it from a later backup of the same name */
    char *home;          /* the branch that has them; NULL for the main archive */
    char *branch;        /* the branch through which the directory reads; likewise */
    uint64_t hold_id;
    uint64_t moment;    /* the same for every copy of the newest, whatever its key and codec; 0 if unknown */
    strings damaged_in; /* the names of the archives in which the chain has been found damaged */
} fill_source;

fill_source fill_source_of(const chain *members, const archive *through);
MUST_USE err *fill_source_save(const fill_source *source, const char *data_directory);
/* Free `out` after a failure too. */
MUST_USE err *fill_source_load(const char *data_directory, fill_source *out);
void fill_source_free(fill_source *source);
#define AUTO_FILL_SOURCE __attribute__((cleanup(fill_source_free)))

/* Renews or removes the directory's hold on the chain. `main` is the main archive. */
MUST_USE err *fill_source_hold(const fill_source *source, archive *main, const char *data_directory,
                               bool is_thin);
MUST_USE err *fill_source_let_go(const fill_source *source, archive *main);

typedef struct {
    archive *branch; /* that has the backups, unless the main archive does */
    catalog backups;
    chain members;
    bool is_partial; /* some member of a united archive did not answer */
} opened_source;

/* ERR_NOT_FOUND if a member is gone. `out` must not be moved. Close it after a failure too. */
MUST_USE err *fill_source_open(const fill_source *source, archive *main, opened_source *out);
/*
 * Takes a failure of reading the opened chain. True if another member of the united archive has a copy to go
 * on from, which the next opening then takes.
 */
bool fill_source_moves_on(const char *data_directory, archive *main, const opened_source *opened,
                          const err *e);
void opened_source_close(opened_source *opened);
