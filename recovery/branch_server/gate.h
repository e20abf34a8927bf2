/* Keeping every client out of a branch's server until its --after-start script has succeeded. */
#pragma once

#include "base/buf.h"
#include "recovery/scratch/directory.h"

typedef struct {
    scratch_directory directory; /* private; the caller may keep files in it */
    int fd;
    buf settings; /* for `new_server.gate` */
} gate;

/* The server that gets `settings` can be started and entered only until `gate_free`. Free after failure too.
 */
MUST_USE err *gate_make(gate *out);
/* Gives the stopped server its own sockets, addresses and access rules. */
MUST_USE err *gate_lift(const char *data_directory);
void gate_free(gate *g);
