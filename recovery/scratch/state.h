/* What the files of this folder share. */
#pragma once

#include "postgres/postmaster.h"
#include "recovery/scratch/directory.h"
#include "recovery/scratch/scratch.h"

struct scratch {
    scratch_directory directory;
    /* Set once the server runs. */
    postmaster server;
    bool is_promoted;
    char *programs;
    char *superuser;
    char *options;      /* for every connection */
    char *any_database; /* one that takes connections */
};

/* Finds out how to log in to the server that has just started. `hint` may name a role and a database to try.
 */
MUST_USE err *scratch_find_way_in(scratch *s, const connection_config *hint);
