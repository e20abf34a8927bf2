/*
 * Answers Spilo's restore_command, which may ask two archives for each file.
 *
 * Spilo keeps a cluster's WAL under .../spilo/NAME/wal/VERSION, and once kept it without the version. With
 * ENABLE_WAL_PATH_COMPAT its script asks the newer path, asks the older one after any failure, and passes on
 * only the second exit code. Usually the older path holds no archive. Failing there would stop every recovery
 * at its end, and answering "absent" would hide a gap or damage that the first call has met. So a request to
 * the older path is answered for both: the file is absent only if it is absent from each that holds this
 * cluster's archive, and at least one does.
 */
#pragma once

#include "wal/hooks/hooks.h"

/* Like `hook_fetch`, to which it leaves any archive that is not at Spilo's older path. */
MUST_USE err *hook_fetch_for_spilo(const worker_config *config, const fetch_request *request, bool *found);
