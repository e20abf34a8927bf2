/* The questions that both `init` and `check` ask of the server and the store. */
#pragma once

#include "postgres/session.h"
#include "wal/archive.h"

/* Connects to the server in `data_directory`, or to the one that libpq finds if that is NULL. */
MUST_USE err *setup_connect(const char *data_directory, const connection_config *config, session **out);
MUST_USE err *setup_identify(session *server, cluster_identity *out);
/* Writes, reads, lists and removes a small object. Not being allowed to remove is only a warning. */
MUST_USE err *setup_probe_store(archive *a);
