/* How soon a server that starts from a backup reads each of its files. */
#pragma once

#include "base/common.h"

/* The most urgent comes first. */
typedef enum {
    NEEDED_TO_START,     /* configuration, the label, pg_control, version files and maps of file numbers */
    NEEDED_IF_NEWEST,    /* a segment of pg_xact, pg_multixact or pg_commit_ts */
    NEEDED_TO_CONNECT,   /* the catalogs from which a backend builds its caches */
    NEEDED_TO_PROMOTE,   /* init forks, from which unlogged relations are reset */
    NEEDED_TO_QUERY,     /* the catalogs that parsing and planning an ordinary statement read */
    NEEDED_TO_BE_THERE,  /* any other file that is no relation's */
    NEEDED_TO_REPLAY,    /* free space and visibility maps, which no page image in the WAL replaces */
    NOT_NEEDED_AT_FIRST, /* tables, indexes and the other catalogs */
} startup_need;

/* It goes by the path alone, so a database's catalog that VACUUM FULL has given a new number is not known. */
startup_need startup_need_of(const char *path);
