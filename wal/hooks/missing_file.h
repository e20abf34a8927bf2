/* Answering a server that asks for a WAL file which the archive does not have under that name. */
#pragma once

#include "postgres/control.h"
#include "wal/hooks/fetch.h"

typedef struct missing_file missing_file;

/* `local` is the asking server's pg_control, or zeros. All is borrowed. */
missing_file *missing_file_new(archive *a, const fetch_request *request, const control *local, sink out);
void missing_file_free(missing_file *m);

/* Whether `restore` has planned this recovery, and by its plan the archive does not hold the file whole. */
bool missing_file_is_expected(const fetch_request *request, const control *local);
/* Makes the listings that show whether the file is there, and what follows it. Writes nothing to `out`. */
MUST_USE err *missing_file_list(missing_file *m);
/*
 * After that, writes the file to `out` and sets `*found` if it has arrived meanwhile or can be built from
 * other objects. Otherwise success means that the server may safely be told "absent", and an error that
 * recovery must stop.
 */
MUST_USE err *missing_file_resolve(missing_file *m, bool *found);
