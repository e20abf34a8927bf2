/*
 * Where `init` saves the settings, and what the server archived to before.
 *
 * The file that the search has found, such as the user's, is rewritten only if no other server can be using
 * it. Otherwise the server gets a file of its own, which commands find from its data directory. No flag
 * overrides that.
 */
#pragma once

#include "upkeep/setup/init.h"

typedef struct {
    char *path;
    bool is_own;             /* so commands need the cluster or its directory named */
    char *spared;            /* the file that was found, if it is left to another server */
    char *previous_location; /* of the archive that this server would stop writing to; NULL if none */
    bool inherits_hooks;     /* its archive_command is a copy of another server's */
    predecessor upgraded_from;
} init_place;

typedef struct {
    const archive_config *archive; /* that the server is to write to */
    const char *found_file;   /* that the command has read, or would create; NULL if it has no lasting path */
    const char *default_file; /* that a hook reads if its command names none */
    bool file_was_named, cluster_was_named;
    /* Reads another settings file. `*out` is set after a failure too, and lasts until the next call. */
    err *(*load_settings)(void *context, const char *file, const archive_config **out);
    void *context;
} place_request;

/* Free `out` after a failure too. */
MUST_USE err *init_place_choose(const place_request *request, const server_facts *server, init_place *out);
/* Replaces the predecessor by the archive at this address, which is read with the settings of `a`. */
MUST_USE err *init_place_name_predecessor(const archive *a, const server_facts *server, const char *location,
                                          init_place *place);
void init_place_free(init_place *place);
