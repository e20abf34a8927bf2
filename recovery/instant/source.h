/* The chain that an unfinished directory is filled from, as its state records it. */
#pragma once

#include "backup/chain/chain.h"

typedef struct {
    strings members;     /* the backups' names, newest first */
    uint64_t index_hash; /* of the newest, which tells it from a later backup of the same name */
    char *home;          /* the branch that has them; NULL for the main archive */
    char *branch;        /* the branch through which the directory reads; likewise */
    uint64_t hold_id;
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
} opened_source;

/* ERR_NOT_FOUND if a member is gone. `out` must not be moved. Close it after a failure too. */
MUST_USE err *fill_source_open(const fill_source *source, archive *main, opened_source *out);
void opened_source_close(opened_source *opened);
