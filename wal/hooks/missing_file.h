/*
 * What to tell a server that asked for a file the archive lacks. "Absent" makes it promote, so that is the
 * answer only where nothing can be lost or wrongly replayed by it.
 */
#pragma once

#include "postgres/control.h"
#include "wal/hooks/fetch.h"

/*
 * Fails, or says that the file is absent, or writes it to `out`: it may have arrived since, or can be
 * derived from other files. `local` is the asking cluster, or zeros.
 */
MUST_USE err *missing_file_resolve(archive *a, const fetch_request *request, const control *local, sink out,
                               bool *found);
