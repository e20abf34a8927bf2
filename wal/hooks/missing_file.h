/* Answering a server that asks for a WAL file which the archive does not have under that name. */
#pragma once

#include "postgres/control.h"
#include "wal/hooks/fetch.h"

/*
 * Writes the file to `out` and sets `*found` if it has arrived meanwhile or can be built from other objects.
 * Otherwise success means that the server may safely be told "absent", and an error that recovery must stop.
 * `local` is the asking server's pg_control, or zeros.
 */
MUST_USE err *missing_file_resolve(archive *a, const fetch_request *request, const control *local, sink out,
                                   bool *found);
