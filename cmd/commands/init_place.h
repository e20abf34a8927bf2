/*
 * Where `init` saves the settings, and what the server archived to before.
 *
 * The file that the search has found, such as the user's, is rewritten only if no other server can be using
 * it. Otherwise the server gets a file of its own, which commands find from its data directory. No flag
 * overrides that.
 */
#pragma once

#include "cmd/cli/command.h"
#include "upkeep/setup/init.h"

typedef struct {
    char *path;
    bool is_own;             /* so commands need the cluster or its directory named */
    char *spared;            /* the file that was found, if it is left to another server */
    char *previous_location; /* of the archive that this server would stop writing to; NULL if none */
    bool inherits_hooks;     /* its archive_command is a copy of another server's */
    predecessor upgraded_from;
} init_place;

/* Drops the parts of an address that come from a file and lead to another server than the one that is named.
 */
void init_forget_stale_address(settings *s);
/* Free `out` after a failure too. */
MUST_USE err *init_place_choose(const invocation *call, const server_facts *server, init_place *out);
/* Replaces the predecessor by the archive at this address, which is read with the command's own settings. */
MUST_USE err *init_place_name_predecessor(const invocation *call, const server_facts *server,
                                          const char *location, init_place *place);
void init_place_free(init_place *place);
