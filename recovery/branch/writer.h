/* Where a branch's server is and what it does, for `branch list` and so that a branch in use is not deleted.
 */
#pragma once

#include "archive/archive.h"
#include "archive/server_place.h"

#define WRITER_KEY OWN_FOLDER "writer.json"

typedef enum {
    WRITER_UNFINISHED, /* no server has been completed for it */
    WRITER_CLOSED,     /* its --after-start script has not succeeded */
    WRITER_RUNNING,    /* on another host: it has not said that it stopped */
    WRITER_STOPPED,
    WRITER_GONE,    /* its directory on this host no longer holds it */
    WRITER_UNKNOWN, /* it is on another host, and has no watcher */
} writer_state;

typedef struct {
    server_place place;
    unsigned port; /* 0 if it is not known */
    writer_state state;
    bool is_here; /* on this host */
    bool is_own;  /* and its directory is proved to be this branch's */
} branch_writer;

/* Writes nothing, and waits for no answer. Free `out` after a failure too. */
MUST_USE err *branch_writer_find(archive *main, const branch_record *record, branch_writer *out);
const char *writer_state_name(writer_state state);
void branch_writer_free(branch_writer *writer);
#define AUTO_BRANCH_WRITER __attribute__((cleanup(branch_writer_free)))

/* Whether the directory says that it is the server of this very branch, and not of an earlier namesake. */
bool branch_owns_directory(const archive *main, const branch_record *branch, const char *data_directory);

/* Does nothing for the main archive. */
MUST_USE err *branch_note_writer(archive *a, const char *data_directory);
/* Whether a server other than this one has been made for it. */
MUST_USE err *branch_has_other_writer(archive *branch, const char *data_directory, bool *other);
/* ERR_CONFLICT if its server is alive. One elsewhere that has no watcher counts if it has written lately. */
MUST_USE err *branch_refuse_if_written(archive *branch, const store_listing *objects);
